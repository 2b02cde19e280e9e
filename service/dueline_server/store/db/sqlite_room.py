"""Keeps a served SQLite database from taking the last of its disk.

Even a delete is first appended to the WAL, so on a disk with no room at all nothing can be pruned.
"""

import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from dueline_server.domain.limits import MIB

# The WAL is emptied at 16 MiB, so this leaves room for a large transaction as well.
RESERVE_BYTES = 64 * MIB
_MEASURE_EVERY_S = 1.0


class DiskReserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._measure_at = 0.0

    def limit_growth(self, writer: sqlite3.Connection) -> None:
        """A statement that would grow the file into the reserve then fails as on a full disk."""
        if time.monotonic() < self._measure_at:
            return
        self._measure_at = time.monotonic() + _MEASURE_EVERY_S
        # `ServedFiles` reports a file that has gone.
        with suppress(OSError):
            disk = shutil.disk_usage(self._path.parent)
            # Some file systems report no size at all.
            if disk.total:
                reserve = min(RESERVE_BYTES, disk.total // 4)
                most_bytes = self._path.stat().st_size + disk.free - reserve
                [(page_bytes,)] = writer.execute("PRAGMA page_size")
                # SQLite raises a limit below the present size to that size.
                writer.execute(
                    f"PRAGMA max_page_count = {max(1, most_bytes // page_bytes)}"
                ).fetchall()
