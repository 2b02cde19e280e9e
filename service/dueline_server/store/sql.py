"""Named statements for the hot path, written once for both databases.

Records that change one at a time use SQLAlchemy Core. Runs change in sets of thousands, where
building and binding a Core statement costs more than running it, so their statements are text,
translated once and sent straight to the driver. Beyond common SQL they may use:

    :name               a parameter
    x IN :ids[uuid]     membership of a list parameter, with its PostgreSQL element type
    r                   with `rows="id uuid, n bigint"`, a table of the rows passed in
    t.id == r.id        the join that finds each of those rows by an index
    FOR UPDATE [SKIP LOCKED], LEAST(), GREATEST()
"""

import re
from dataclasses import dataclass

PARAMETER = re.compile(r"IN :(?P<list>\w+)\[(?P<type>\w+)\]|(?<!:):(?P<scalar>[a-z]\w*)")


@dataclass(frozen=True, eq=False)
class Sql:
    text: str
    rows: str = ""
    # Replaces `text` on PostgreSQL, where the two cannot be written alike.
    postgresql: str = ""
    # A step that PostgreSQL folds into the statement before it.
    only_sqlite: bool = False

    @property
    def row_types(self) -> dict[str, str]:
        pairs = (column.split() for column in self.rows.split(",") if column)
        return dict(pairs)

    @property
    def writes(self) -> bool:
        return not self.text.lstrip().startswith(("SELECT", "WITH RECURSIVE"))


def with_rows(text: str, columns: list[str], source: str) -> str:
    """Puts the table `r` in front of a statement."""
    text = text.strip()
    rest = f", {text.removeprefix('WITH ')}" if text.startswith("WITH ") else f" {text}"
    return f"WITH r({', '.join(columns)}) AS ({source}){rest}"
