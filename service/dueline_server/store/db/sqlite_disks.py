"""Refuses to serve a SQLite database from a network file system.

Processes share a WAL's index through memory, which one on another host cannot see. So a single
`dueline token create` from there could corrupt the database.
"""

import os
from contextlib import suppress
from pathlib import Path

from dueline_server.store.db.database import CannotOpen

_MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "afs"),
    *("fuse.glusterfs", "fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"),
}


def refuse_network_disk(path: Path) -> None:
    if (
        kind := _file_system_of(path if os.path.exists(path) else path.parent)
    ) in _NETWORK_FILE_SYSTEMS:
        raise CannotOpen(
            f"{path} is on a network file system ({kind}), where SQLite may corrupt it; "
            "move it to a local disk, or to PostgreSQL, with `dueline copy`"
        )


def _file_system_of(path: Path) -> str | None:
    """Returns None where the system does not say, as anywhere but on Linux."""
    with suppress(OSError):
        device = path.stat().st_dev
        for line in _MOUNTS.read_text(errors="replace").splitlines():
            mount, _, file_system = line.partition(" - ")
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return file_system.split()[0]
    return None
