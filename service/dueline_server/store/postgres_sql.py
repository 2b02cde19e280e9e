"""Turns a named statement and its values into what psycopg sends."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from dueline_server.store.sql import PARAMETER, Sql, with_rows
from dueline_server.store.transaction import Row

_KEY_JOIN = re.compile(r"(?P<key>\w+\.\w+) == r\.(?P<column>\w+)")


# Arrays travel as one literal each, since psycopg adapts a list element by element in Python.
# They are still bound parameters, never part of the statement's text.
def _plain_array(values: Iterable[Any]) -> str:
    return "{" + ",".join(map(str, values)).replace("None", "NULL") + "}"


def _text_array(values: Iterable[str | None]) -> str:
    elements = [
        "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for text in values
    ]
    return "{" + ",".join(elements) + "}"


def _bytes_array(values: Iterable[bytes | None]) -> str:
    elements = ["NULL" if data is None else "\\\\x" + data.hex() for data in values]
    return "{" + ",".join(elements) + "}"


_Encoder = Callable[[Iterable[Any]], str]
_ARRAY_OF: dict[str, _Encoder] = {
    "bigint": _plain_array,
    "uuid": _plain_array,
    "text": _text_array,
    "bytea": _bytes_array,
}


def bound(sql: Sql, rows: Sequence[Row], params: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    text, lists, columns = _translated(sql)
    values = params | {name: encode(params[name]) for name, encode in lists}
    if rows:
        for (name, encode), column in zip(columns, zip(*rows, strict=True), strict=True):
            values[name] = encode(column)
    return text, values


@cache
def _translated(sql: Sql) -> tuple[bytes, list[tuple[str, _Encoder]], list[tuple[str, _Encoder]]]:
    source, types = sql.postgresql or sql.text, sql.row_types
    lists = {m["list"]: _ARRAY_OF[m["type"]] for m in PARAMETER.finditer(source) if m["list"]}
    text = PARAMETER.sub(
        lambda m: f"= ANY(%({m['list']})s::{m['type']}[])" if m["list"] else f"%({m['scalar']})s",
        source,
    )
    arrays = {name: f"%(r_{name})s::{kind}[]" for name, kind in types.items()}
    # The second condition reaches the rows by index, whatever the planner believes of the table.
    text = _KEY_JOIN.sub(
        lambda m: f"{m['key']} = r.{m['column']} AND {m['key']} = ANY({arrays[m['column']]})", text
    )
    if types:
        text = with_rows(text, list(types), f"SELECT * FROM unnest({', '.join(arrays.values())})")
    columns = [(f"r_{name}", _ARRAY_OF[kind]) for name, kind in types.items()]
    return text.encode(), list(lists.items()), columns
