"""Notices when a file of a served SQLite database is deleted, moved, replaced or overwritten.

SQLite goes on writing to the files that it has open, so its commits would still succeed, and be
lost at the next start.
"""

import os
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

from dueline_server.domain.errors import Unavailable
from dueline_server.store.db.sqlite_overwrites import OverwriteWatch
from dueline_server.store.db.sqlite_room import DiskReserve

_FileId = tuple[int, int]


class ServedFiles:
    """The database, its WAL, the WAL's index and the server's lock, as they were at the start."""

    def __init__(self, path: Path, anchor: sqlite3.Connection) -> None:
        # An open connection keeps SQLite from removing the WAL, and the file system from reusing
        # the inodes. A plain descriptor would not do: closing one drops SQLite's locks.
        self._anchor = anchor
        anchor.execute("SELECT count(*) FROM sqlite_master").fetchall()
        self._data_files = (str(path), f"{path}-wal")
        names = (*self._data_files, f"{path}-shm", f"{path}.lock")
        self._ids = {name: _file_id(name) for name in names}
        self._checkpointing = threading.Lock()
        # At the last check.
        self._were_missing = False
        self._contents = OverwriteWatch(path, anchor)
        self._reserve = DiskReserve(path)

    def begin_read(self, reader: sqlite3.Connection) -> None:
        self._contents.raise_if_noticed()
        reader.execute("BEGIN")

    def begin_write(self, writer: sqlite3.Connection) -> None:
        self._contents.check_file()
        if self._were_missing:
            self._check_paths()  # What cannot be acknowledged is better not written.
        self._contents.renew_stamp(writer)
        writer.execute("BEGIN IMMEDIATE")
        self._contents.check_wal()
        self._reserve.limit_growth(writer)

    def commit_write(self, writer: sqlite3.Connection) -> None:
        # Before the commit, whose checkpoint would write into the other file and hide the change.
        self._contents.check_file()
        writer.commit()
        # After the commit, so that no moment is left in which a file could go unnoticed.
        self._check_paths()

    def check(self) -> None:
        self._contents.check_file()
        self._check_paths()

    def _check_paths(self) -> None:
        """Raises Unavailable for as long as any of them is not at its path."""
        for name, original in self._ids.items():
            try:
                if _file_id(name) == original:
                    continue
                change = "was replaced by another file"
            except FileNotFoundError:
                change = "was deleted or moved"
            except OSError as error:
                change = f"cannot be reached ({error.strerror})"
            self._were_missing = True
            if name in self._data_files:
                self._empty_wal()
            raise Unavailable(
                f"storage is unavailable: {name} {change} under the server; put it back, or "
                "restart the server to use what is there now"
            )
        self._were_missing = False

    def _empty_wal(self) -> None:
        """Moves every commit into the database file that the server has open.

        That file is then whole wherever it went, and a backup that took its place cannot be
        corrupted by a WAL that is not its own.
        """
        if self._checkpointing.acquire(blocking=False):
            try:
                # If this fails or meets a reader, the next check tries again.
                with suppress(sqlite3.Error):
                    self._anchor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self._checkpointing.release()

    def close(self) -> None:
        """Call after every other connection is closed."""
        # A stop may come before any commit has noticed.
        with suppress(Unavailable):
            self.check()
        with self._checkpointing:
            self._anchor.close()
        self._contents.close()


def _file_id(name: str) -> _FileId:
    found = os.stat(name)
    return found.st_dev, found.st_ino
