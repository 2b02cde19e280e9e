"""`dueline backup`."""

import os
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from dueline_cli import output
from dueline_cli.commands.storage import database_errors
from dueline_cli.options import DEFAULT_DATABASE, Database, argument, option
from dueline_cli.output import CommandError

if TYPE_CHECKING:
    from dueline_server.store.db.sqlite import Sqlite


def backup(
    target: Annotated[Path, argument("FILE", "Where to write the copy.")],
    db: Database = DEFAULT_DATABASE,
    force: Annotated[bool, option("force", "Replace FILE if it exists.")] = False,
) -> None:
    """Copy a SQLite database as of one instant, while its server runs."""
    from dueline_server.store.db.sqlite import Sqlite
    from dueline_server.store.opening import database_at, require_existing

    with database_errors(), closing(database_at(db)) as database:
        if not isinstance(database, Sqlite):
            raise CommandError("this copies SQLite only; back up PostgreSQL with pg_dump")
        require_existing(database)
        try:
            _check_target(target, database.path, force)
            with output.progress(f"Copying {database.path}"):
                size = _copy(database, target, force)
        except (OSError, database.driver_error) as error:
            cause = getattr(error, "strerror", None) or error
            raise CommandError(f"cannot back up to {target}: {cause}") from None
    output.say(f"{target}: {size:,} bytes, from {database.path}")


def _check_target(target: Path, source: Path, force: bool) -> None:
    own_files = [Path(f"{source}{suffix}") for suffix in ("", "-wal", "-shm", ".lock")]
    if target.resolve() in own_files:
        raise CommandError(f"{target} is part of the database itself")
    if target.exists() and not target.is_file():
        raise CommandError(f"{target} is not a file; give the name of the file to write")
    if os.path.lexists(target) and not force:
        raise CommandError(f"{target} exists; --force replaces it")
    if os.path.lexists(f"{target}-wal"):
        # SQLite would replay that log into the new file, and corrupt it.
        raise CommandError(f"{target}-wal exists, so {target} is a database in use")


def _copy(database: "Sqlite", target: Path, force: bool) -> int:
    """The target's name appears only once the copy is whole and on disk. Returns its size."""
    prefix = ".dueline-backup-"
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as folder:
        copy = Path(folder, "copy").absolute()
        database.copy_to(copy)
        _sync(copy)
        size = copy.stat().st_size
        # The copy may have taken long enough for someone to take the name.
        _check_target(target, database.path, force)
        copy.replace(target)
    _sync(target.parent)
    return size


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
