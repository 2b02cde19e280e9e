"""Another process that keeps a server from writing."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg


@contextmanager
def writes_blocked(db):
    """Reads still work, on either database."""
    if db.startswith("postgresql://"):
        with psycopg.connect(db) as rival:
            tables = rival.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'dueline'")
            names = ", ".join(f"dueline.{name}" for (name,) in tables.fetchall())
            rival.execute(f"LOCK {names} IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(db, timeout=30)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            yield
