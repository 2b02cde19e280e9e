"""`dueline copy`."""

import time
from contextlib import closing
from typing import Annotated

from dueline_cli import output
from dueline_cli.commands.storage import database_errors
from dueline_cli.options import option
from dueline_cli.output import CommandError

# Often enough to show life, and rarely enough for a log.
_PROGRESS_EVERY_S = 2.0


def copy(
    source: Annotated[str, option("from", "The database to copy.", "PATH_OR_URL")],
    target: Annotated[str, option("to", "A new or empty database.", "PATH_OR_URL")],
) -> None:
    """Copy everything from SQLite to PostgreSQL, or back, while no server runs."""
    from dueline_server.store.copying import CannotCopy, copy_database
    from dueline_server.store.db.database import CannotOpen
    from dueline_server.store.moved_clock import refuse_if_moved
    from dueline_server.store.opening import database_at, require_existing
    from dueline_server.store.urls import parse_target

    with database_errors():
        parse_target("--from", source)
        parse_target("--to", target)
    with (
        database_errors(),
        closing(database_at(source)) as origin,
        closing(database_at(target)) as destination,
    ):
        try:
            require_existing(origin)
        except CannotOpen as error:
            raise CommandError(str(error).replace("check --db", "check --from")) from None
        refuse_if_moved(origin)
        try:
            counts = copy_database(origin, destination, _ProgressNotes())
        except CannotCopy as error:
            raise CommandError(str(error)) from None
    output.say_block("\n".join(output.aligned((name, f"{n:,}") for name, n in counts.items())))
    output.say(f"Copied and counted {sum(counts.values()):,} rows in {destination.location}.")


class _ProgressNotes:
    def __init__(self) -> None:
        self._noted_at = time.monotonic()

    def __call__(self, table: str, copied: int, total: int) -> None:
        if time.monotonic() - self._noted_at >= _PROGRESS_EVERY_S:
            self._noted_at = time.monotonic()
            output.note(f"{copied:,} of {total:,} rows ({copied * 100 // total}%), now {table}")
