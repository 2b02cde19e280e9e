"""Sends several statements to PostgreSQL in one round trip.

This speaks to libpq directly, since psycopg's own pipeline takes five times the processor time.
"""

import select
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGconn, PGresult

from dueline_server.store.db.statement import Placeholder, Row, Statement, compiled
from dueline_server.store.db.transaction import Reply

_Encoder = Callable[[Any], bytes | None]

_BYTEA_OID = psycopg.postgres.types["bytea"].oid
# The length that marks an element of a binary array as NULL.
_NULL = struct.pack("!i", -1)


# Arrays travel as one literal each, since psycopg adapts a list element by element in Python.
# They are still bound parameters, never part of the statement's text.
def _plain_array(values: Iterable[Any]) -> bytes:
    return ("{" + ",".join(map(str, values)).replace("None", "NULL") + "}").encode()


def _text_array(values: Iterable[str | None]) -> bytes:
    elements = [
        "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for text in values
    ]
    return _as_text("{" + ",".join(elements) + "}")


def _bytes_array(values: Collection[bytes | None]) -> bytes:
    """In PostgreSQL's binary format, since the literal would be hex, at twice the size."""
    dimensions, may_have_nulls, first_index = 1, 1, 1
    header = struct.pack("!5i", dimensions, may_have_nulls, _BYTEA_OID, len(values), first_index)
    elements = [_NULL if data is None else len(data).to_bytes(4) + data for data in values]
    return b"".join([header, *elements])


def _as_text(text: str) -> bytes:
    # libpq would end the value there without a word.
    if "\0" in text:
        raise psycopg.DataError("PostgreSQL text cannot contain NUL")
    return text.encode()


def _scalar(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else _as_text(str(value))


_ARRAY_ENCODERS: dict[str, _Encoder] = {"text": _text_array, "bytea": _bytes_array}


class Query(NamedTuple):
    """A statement as PostgreSQL takes it."""

    text: bytes
    # For each of $1, $2 and so on: its name, or its position in each row; and how to write it.
    sources: list[tuple[str | int, _Encoder]]
    formats: list[int]

    def encode(self, rows: Sequence[Row], params: dict[str, Any]) -> list[bytes | None]:
        columns = list(zip(*rows, strict=True))
        return [
            encode(params[source] if isinstance(source, str) else columns[source])
            for source, encode in self.sources
        ]


@cache
def query_of(statement: Statement[Any]) -> Query | None:
    parts = compiled(statement, "postgresql")
    if parts is None:
        return None
    placeholders = list(dict.fromkeys(part for part in parts if isinstance(part, Placeholder)))
    text = "".join(
        part
        if isinstance(part, str)
        else f"${placeholders.index(part) + 1}::{part.sql_type}{'[]' * (part.kind != 'value')}"
        for part in parts
    )
    query = Query(text.encode(), [], [])
    for kind, name, sql_type in placeholders:
        source = statement.row_columns.index(name) if kind == "column" else name
        encode = _scalar if kind == "value" else _ARRAY_ENCODERS.get(sql_type, _plain_array)
        query.sources.append((source, encode))
        query.formats.append(pq.Format.BINARY if sql_type == "bytea" else pq.Format.TEXT)
    return query


class Request(NamedTuple):
    query: Query
    values: list[bytes | None]
    reply: Reply[Any]
    make_record: Callable[[Any], Any] = tuple


class Pipeline:
    """Belongs to one connection, and remembers what has been prepared on it."""

    def __init__(self, raw: psycopg.Connection[Row], *, prepares: bool) -> None:
        self._raw = raw
        self._transformer = Transformer(raw)
        self._prepares = prepares
        # A plan lasts as long as its statement, and writers plan under settings of their own.
        self._prepared: dict[tuple[bytes, bool], bytes] = {}
        self._names_used = 0

    def exchange(self, requests: Sequence[Request], *, writing: bool) -> None:
        """Fills in every reply, or raises the first error."""
        error = None
        try:
            expected = self._send(requests, writing)
            # Each result is decoded while PostgreSQL works on the next statement, or commits.
            for step, result in zip(expected, _receive(self._raw.pgconn), strict=True):
                if error is not None:
                    continue
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    error = error_from_result(result)
                    text = step.query.text if isinstance(step, Request) else step[0]
                    error.add_note(text.decode())
                elif isinstance(step, Request):
                    step.reply.received = self._records(result, step.make_record)
                else:
                    text, name = step
                    self._prepared[text, writing] = name
        except BaseException:
            # It is not known how far the exchange got, so the connection cannot be used again.
            self._raw.pgconn.finish()
            raise
        if error is not None:
            raise error

    def _send(
        self, requests: Sequence[Request], writing: bool
    ) -> list[Request | tuple[bytes, bytes]]:
        """Returns what each result will answer: a request, or the preparing of a text by name."""
        connection = self._raw.pgconn
        expected: list[Request | tuple[bytes, bytes]] = []
        new: dict[bytes, bytes] = {}
        connection.enter_pipeline_mode()
        for request in requests:
            text, _, formats = request.query
            if self._prepares:
                name = self._prepared.get((text, writing)) or new.get(text)
                if name is None:
                    self._names_used += 1
                    name = new[text] = b"dueline_%d" % self._names_used
                    connection.send_prepare(name, text)
                    expected.append((text, name))
                connection.send_query_prepared(name, request.values, formats)
            else:
                connection.send_query_params(text, request.values, None, formats)
            expected.append(request)
        connection.pipeline_sync()
        return expected

    def _records(self, result: PGresult, make_record: Callable[[Any], Any]) -> list[Any]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        records = self._transformer.load_rows(0, result.ntuples, make_record)
        self._transformer.set_pgresult(None)
        return records


def _receive(connection: PGconn) -> Iterator[PGresult]:
    """Reads while it writes, as PostgreSQL stops reading once its replies go unread."""
    waiting = select.poll()
    while True:
        has_unsent = connection.flush()
        while not connection.is_busy():
            result = connection.get_result()
            if connection.status == pq.ConnStatus.BAD or (result and _ends_session(result)):
                cause = (result or connection).get_error_message()
                raise psycopg.OperationalError(cause)
            if result is not None and result.status == pq.ExecStatus.PIPELINE_SYNC:
                connection.exit_pipeline_mode()
                return
            if result is not None:
                yield result
        waiting.register(connection.socket, select.POLLIN | (select.POLLOUT if has_unsent else 0))
        waiting.poll()
        connection.consume_input()


def _ends_session(result: PGresult) -> bool:
    if result.status != pq.ExecStatus.FATAL_ERROR:
        return False
    return result.error_field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"
