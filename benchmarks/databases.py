"""The harness's own view of a contender's database, from a connection of its own."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg


class Database:
    def __init__(self, target: str) -> None:
        """`target` is a PostgreSQL URL or the path of a SQLite file."""
        self.target = target
        self.is_postgres = target.startswith("postgresql://")
        self._connection: Any = None

    def execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """Placeholders are question marks on both databases."""
        if not self.is_postgres:
            self._connection = self._connection or sqlite3.connect(
                self.target, timeout=60, isolation_level=None
            )
            return list(self._connection.execute(statement, values))
        self._connection = self._connection or psycopg.connect(
            self.target, autocommit=True, options="-c search_path=public,dueline"
        )
        cursor = self._connection.execute(statement.replace("?", "%s"), values or None)
        return list(cursor) if cursor.description else []

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        into = f"{table} ({', '.join(columns)})"
        self.execute("BEGIN")
        if self.is_postgres:
            with self._connection.cursor().copy(f"COPY {into} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            marks = ", ".join("?" * len(columns))
            self._connection.executemany(f"INSERT INTO {into} VALUES ({marks})", rows)
        self.execute("COMMIT")

    def columns(self, table: str) -> list[str]:
        self.execute("SELECT 1")
        cursor = self._connection.execute(f"SELECT * FROM {table} LIMIT 0")
        return [column[0] for column in cursor.description]

    def number(self, query: str, *values: object) -> int:
        return int(self.execute(query, *values)[0][0])

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
