"""Notices when a served SQLite database is overwritten in place, as `cp` does.

The file keeps its inode, and its size and times also change with every checkpoint. So the server
writes a random stamp in the database's header, and another whenever a checkpoint has brought the
last one from the WAL to the file. A file with any other stamp is not the one that was being served.

The layouts are those of sqlite.org/fileformat.html and sqlite.org/walformat.html.
"""

import os
import secrets
import shutil
import sqlite3
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dueline_server.domain.errors import Unavailable
from dueline_server.store.db.database import CannotOpen
from dueline_server.store.db.sqlite_modes import open_privately

# Programs that share the file keep their own schema's version in the other field, user_version.
STAMP_PRAGMA = "PRAGMA application_id"

_HEADER = struct.Struct(">18xB21xI24xi")
_WAL_MODE = 2
# The page size, the number of committed frames and the WAL's salts, in the host's byte order.
_WAL_INDEX = struct.Struct("=14xHI12x8s")
_WAL_HEADER_BYTES, _FRAME_HEADER_BYTES, _SALTS_IN_FRAME = 32, 24, 8


class _Header(NamedTuple):
    journal_mode: int
    schema_cookie: int
    stamp: int


def _header_in(descriptor: int) -> _Header:
    return _Header(
        *_HEADER.unpack(os.pread(descriptor, _HEADER.size, 0).ljust(_HEADER.size, b"\0"))
    )


def refuse_foreign_wal(path: Path) -> None:
    """SQLite would replay a killed server's WAL into a backup that has taken its database's place.

    Call this before connecting, since closing a file drops this process's locks on it.
    """
    wal = Path(f"{path}-wal")
    with suppress(OSError), path.open("rb") as file:
        # A backup is not in WAL mode, so it has no WAL of its own.
        if 0 < _header_in(file.fileno()).journal_mode < _WAL_MODE and wal.stat().st_size:
            raise CannotOpen(
                f"{wal} is left from the database that {path.name} replaced, and would corrupt "
                "it; remove that file"
            )


class OverwriteWatch:
    """Once it has noticed an overwrite, every check fails until the server restarts."""

    def __init__(self, path: Path, anchor: sqlite3.Connection) -> None:
        self._path, self._wal_path, self._anchor = path, f"{path}-wal", anchor
        # These stay open as long as the database, since closing one would drop SQLite's locks.
        self._file, self._wal, self._wal_index = (
            os.open(f"{path}{suffix}", os.O_RDWR) for suffix in ("", "-wal", "-shm")
        )
        self._lock = threading.Lock()
        self._overwritten: str | None = None
        self._header = _header_in(self._file)
        # The stamps that the file may have, oldest first. A killed server left one in the WAL.
        self._stamps = [self._header.stamp, self._stamp_by_sqlite()]
        # Whether the last of them has been committed.
        self._is_stamped = True
        self._commit_new_stamp(anchor)
        # Any earlier stamp may also be in a copy, so the file gets this server's at once.
        with suppress(sqlite3.OperationalError):
            anchor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def raise_if_noticed(self) -> None:
        if self._overwritten:
            raise Unavailable(
                f"storage is unavailable: {self._overwritten} was overwritten under the server; "
                "restart the server to use what is there now"
            )

    def check_file(self) -> None:
        """Raises Unavailable unless the database's file holds what checkpoints put there."""
        with self._lock:
            if not self._overwritten and (found := _header_in(self._file)) != self._header:
                if self._is_from_checkpoint(found):
                    self._header = found
                    del self._stamps[: self._stamps.index(found.stamp)]
                else:
                    self._overwritten = str(self._path)
                    self._set_foreign_wal_aside()
        self.raise_if_noticed()

    def check_wal(self) -> None:
        """Raises Unavailable unless the WAL holds its last commit. Needs the write lock."""
        index = os.pread(self._wal_index, _WAL_INDEX.size, 0).ljust(_WAL_INDEX.size, b"\0")
        page_size, frames, salts = _WAL_INDEX.unpack(index)
        # The largest page size does not fit its field, and is stored as 1.
        frame_bytes = _FRAME_HEADER_BYTES + (65_536 if page_size == 1 else page_size)
        last_frame = _WAL_HEADER_BYTES + (frames - 1) * frame_bytes
        if frames and os.pread(self._wal, len(salts), last_frame + _SALTS_IN_FRAME) != salts:
            self._overwritten = self._wal_path
            # Otherwise closing would copy its pages into the database.
            self._set_wal_aside()
        self.raise_if_noticed()

    def renew_stamp(self, writer: sqlite3.Connection) -> None:
        """Commits a new stamp if the file has the newest. Call this outside a transaction."""
        if not self._is_stamped or self._header.stamp == self._stamps[-1]:
            self._commit_new_stamp(writer)

    def close(self) -> None:
        for descriptor in (self._file, self._wal, self._wal_index):
            os.close(descriptor)

    def _commit_new_stamp(self, connection: sqlite3.Connection) -> None:
        if self._is_stamped:
            self._stamps.append(1 + secrets.randbelow(2**31 - 1))
            self._is_stamped = False
        try:
            connection.execute(f"{STAMP_PRAGMA} = {self._stamps[-1]}")
        except sqlite3.OperationalError as error:
            # On a full disk a server must still start and read. The next write tries again.
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
        else:
            self._is_stamped = True

    def _is_from_checkpoint(self, found: _Header) -> bool:
        # A fresh backup may have a current stamp. But one by VACUUM INTO is not in WAL mode, and
        # one by the backup API counts its schema's changes from 1 again.
        return (
            found.stamp in self._stamps
            and found.journal_mode == _WAL_MODE
            and found.schema_cookie >= self._header.schema_cookie
        )

    def _stamp_by_sqlite(self) -> int:
        """Reads the newest stamp, which is the WAL's if that has one."""
        [(stamp,)] = self._anchor.execute(STAMP_PRAGMA)
        return int(stamp)

    def _set_foreign_wal_aside(self) -> None:
        with suppress(sqlite3.Error):
            if self._stamp_by_sqlite() not in self._stamps:
                return  # The change went through SQLite, as `.restore` does, so the WAL fits.
        self._set_wal_aside()

    def _set_wal_aside(self) -> None:
        """Empties the WAL, which would corrupt the database's file, and keeps a copy if it can."""
        with (
            suppress(OSError),
            open(self._wal_path, "rb") as wal,
            open(f"{self._wal_path}.orphaned", "wb", opener=open_privately) as copy,
        ):
            shutil.copyfileobj(wal, copy)
        os.ftruncate(self._wal, 0)
