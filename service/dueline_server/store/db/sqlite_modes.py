"""Keeps a SQLite database's files to their owner, since they hold every run's data."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from dueline_server.store.db.database import CannotOpen

_OWNER_ONLY = 0o600


def open_privately(name: str, flags: int) -> int:
    """An `opener` for `open`. A file that it creates is never readable by anyone else."""
    return os.open(name, flags, _OWNER_ONLY)


def create_privately(path: Path) -> None:
    """Makes an empty file, unless there is one. SQLite gives its other files the same mode."""
    # If this fails, SQLite fails too, and reports it. O_EXCL leaves an existing file unopened,
    # because closing it would drop the locks that SQLite holds on it in this process.
    with suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, _OWNER_ONLY))


def make_private(path: Path) -> None:
    """Takes everyone else's access away from a database's existing files. Raises CannotOpen."""
    for suffix in ("", "-wal", "-shm", ".lock"):
        with suppress(FileNotFoundError):
            _restrict(Path(f"{path}{suffix}"))


def _restrict(file: Path) -> None:
    mode = file.lstat().st_mode
    if not (stat.S_ISREG(mode) and mode & (stat.S_IRWXG | stat.S_IRWXO)):
        return
    try:
        file.chmod(mode & _OWNER_ONLY)
    except OSError:
        # The file is another user's. Sharing it with a group is that user's choice.
        if mode & stat.S_IRWXO:
            raise CannotOpen(
                f"{file} is open to every user of this host, and this user cannot change that; "
                "make this user its owner"
            ) from None
