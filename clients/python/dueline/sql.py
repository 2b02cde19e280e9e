"""Enqueues and publishes inside the application's own transaction, on a shared PostgreSQL database.

The run or event exists if and only if that transaction commits. No server is called.
"""

import functools
import inspect
import json
import sys
from typing import Any, NamedTuple
from uuid import UUID

from google.protobuf import json_format

from dueline._client.new_run import NewRun, fill
from dueline._errors import InvalidArgumentError
from dueline._events import EventKey, encode_data, publish_request
from dueline._ids import new_id
from dueline._tracing import current_traceparent
from dueline.v1 import payload_pb2

__all__ = ["enqueue", "enqueue_async", "publish", "publish_async"]

# The options go as text, so that a JSON codec on the connection does not encode them again.
_CALL = "SELECT dueline.{function}(CAST({} AS text), CAST({} AS {kind}), CAST({} AS text)::jsonb)"
_NAMES = ("job_type", "data", "options")
_MAX_CACHED_BYTES = 1_024


def enqueue(connection: Any, run: NewRun[Any]) -> str:
    """Adds the run to the connection's transaction, and returns its id. It commits nothing.

    Takes a connection of psycopg or Django, or a connection or session of SQLAlchemy. A run that
    the database refuses raises the driver's error, and fails the transaction.
    """
    return _execute(connection, _enqueuing(run))


async def enqueue_async(connection: Any, run: NewRun[Any]) -> str:
    """As `enqueue`, for an async connection or session of psycopg, asyncpg or SQLAlchemy."""
    return await _execute_async(connection, _enqueuing(run))


def publish(
    connection: Any,
    name: str,
    data: Any = None,
    *,
    key: EventKey = "",
    event_id: str | None = None,
    tenant_id: int | None = None,
) -> str:
    """Adds an event to the connection's transaction, as `enqueue` adds a run. Returns its id."""
    return _execute(connection, _publishing(name, data, key, event_id, tenant_id))


async def publish_async(
    connection: Any,
    name: str,
    data: Any = None,
    *,
    key: EventKey = "",
    event_id: str | None = None,
    tenant_id: int | None = None,
) -> str:
    """As `publish`, for an async connection or session."""
    return await _execute_async(connection, _publishing(name, data, key, event_id, tenant_id))


class _Call(NamedTuple):
    function: str
    # The SQL type of the data.
    kind: str
    values: tuple[str, str | bytes, str]
    # It is chosen here, so no row has to be read back in the connection's own row format.
    id: str

    def statement(self, *placeholders: str) -> str:
        return _statement(self.function, self.kind, placeholders)

    def for_sqlalchemy(self) -> tuple[Any, dict[str, Any]]:
        text = sys.modules["sqlalchemy"].text(self.statement(*(f":{name}" for name in _NAMES)))
        return text, dict(zip(_NAMES, self.values, strict=True))


def _execute(connection: Any, call: _Call) -> str:
    if _is_async(connection):
        raise InvalidArgumentError(f"connection: is async, so await {call.function}_async")
    if _is_sqlalchemy(connection):
        connection.execute(*call.for_sqlalchemy())
    elif hasattr(connection, "cursor"):
        with connection.cursor() as cursor:
            cursor.execute(call.statement("%s", "%s", "%s"), call.values)
    else:
        raise _not_a_connection(connection)
    return call.id


async def _execute_async(connection: Any, call: _Call) -> str:
    if _is_asyncpg(connection):
        await connection.execute(call.statement("$1", "$2", "$3"), *call.values)
    elif not (_is_sqlalchemy(connection) or hasattr(connection, "cursor")):
        raise _not_a_connection(connection)
    elif not _is_async(connection):
        raise InvalidArgumentError(f"connection: is not async, so call {call.function}")
    elif _is_sqlalchemy(connection):
        await connection.execute(*call.for_sqlalchemy())
    else:
        await connection.execute(call.statement("%s", "%s", "%s"), call.values)
    return call.id


def _enqueuing(run: NewRun[Any]) -> _Call:
    if not isinstance(run, NewRun):
        raise InvalidArgumentError(f"run: must be a NewRun, not {type(run).__name__}")
    message, run_id = payload_pb2.NewRun(), new_id()
    fill(message, run, "", "")
    is_binary = message.HasField("binary_data")
    data = message.binary_data if is_binary else message.data
    if isinstance(data, str) and "\0" in data:
        raise InvalidArgumentError("data: PostgreSQL's text cannot hold U+0000; send bytes")
    job_type, members = message.job_type, ""
    if run.options:
        run_id = _canonical(message.id) if message.id else run_id
        for name in "id", "job_type", "body":
            message.ClearField(name)
        settings = message.SerializeToString()
        is_small = len(settings) <= _MAX_CACHED_BYTES
        members = (_cached_members if is_small else _members)(settings)
    if (traceparent := current_traceparent()) and not message.traceparent:
        members += f',"traceparent":"{traceparent}"'
    values = job_type, data, f'{{"id":"{run_id}"{members}}}'
    return _Call("enqueue", "bytea" if is_binary else "text", values, run_id)


def _publishing(
    name: str, data: Any, key: EventKey, event_id: str | None, tenant_id: int | None
) -> _Call:
    request = publish_request(name, encode_data(data), key, event_id, tenant_id)
    options = json_format.MessageToDict(request, preserving_proto_field_name=True)
    values = options.pop("name", ""), options.pop("data_json"), json.dumps(options)
    return _Call("publish", "text", values, request.event_id)


def _canonical(run_id: str) -> str:
    try:
        return str(UUID(run_id.strip()))
    except ValueError:
        raise InvalidArgumentError(f"id: {run_id!r} is not a UUID") from None


def _members(settings: bytes) -> str:
    """The fields of a serialized NewRun as the members of a JSON object, each after a comma."""
    message = payload_pb2.NewRun.FromString(settings)
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return "," + json.dumps(fields, ensure_ascii=False)[1:-1] if fields else ""


# The runs of a task mostly share their settings, and converting them is most of a call's work.
_cached_members = functools.lru_cache(maxsize=256)(_members)


@functools.cache
def _statement(function: str, kind: str, placeholders: tuple[str, ...]) -> str:
    return _CALL.format(*placeholders, function=function, kind=kind)


def _is_async(connection: Any) -> bool:
    execute = getattr(connection, "execute", None)
    # A connection from asyncpg's pool wraps its coroutines in plain functions.
    return inspect.iscoroutinefunction(execute) or _is_asyncpg(connection)


def _is_asyncpg(connection: Any) -> bool:
    """Its connections have this method. Its pools do not."""
    return hasattr(connection, "is_in_transaction")


def _is_sqlalchemy(connection: Any) -> bool:
    """Its connections and sessions have this method, also behind a proxy. Its engines do not."""
    return hasattr(connection, "begin_nested")


def _not_a_connection(value: Any) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"connection: must be the one that holds your transaction, not {type(value).__name__}"
    )
