"""`python -m tests.release.make_databases` has the last release write its databases anew.

It takes the release's code from the repository's history. The tests need only what it writes.
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.release.stored import DATABASES, RELEASED_SCHEMA
from tests.support.postgres import Cluster, find_binaries
from tests.support.tools import ROOT

RELEASE_COMMIT = "65e06f9"


def unpack_release(folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE_COMMIT])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def run_on_release(folder, *arguments):
    """Runs `fill_database.py` on the release's packages and test helpers."""
    path = [Path(folder, name) for name in ("service", "clients/python", "clients/cli", ".")]
    command = [sys.executable, Path(__file__).with_name("fill_database.py"), *arguments]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    subprocess.run(command, cwd=folder, env=variables, check=True)


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def dump_postgres(url):
    options = ["--inserts", "--no-owner", "--no-privileges"]
    dump = subprocess.check_output([find_binaries() / "pg_dump", *options, url], text=True)
    # Without comments and psql's own commands, any driver can run it.
    return re.sub(r"(?m)^(--.*|\\(un)?restrict .*|)\n", "", dump)


def main():
    target = DATABASES / RELEASED_SCHEMA
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Cluster() as cluster:
        unpack_release(scratch)
        for name, db, dump in (
            ("sqlite", f"{scratch}/dueline.db", dump_sqlite),
            ("postgres", cluster.create_database(), dump_postgres),
        ):
            notes = target / f"{name}.json"
            run_on_release(scratch, "fill", db, notes)
            (target / f"{name}.sql").write_text(dump(db))
            run_on_release(scratch, "record", db, notes)


if __name__ == "__main__":
    main()
