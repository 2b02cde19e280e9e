"""Stores an audit entry in the transaction of each change that a route makes.

The handler is given an engine whose storage follows each of its tasks with the entry. So a change
and its entry commit or roll back together, and neither handlers nor commands know of entries.
"""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from dueline_server.api.run_ids import Handler
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.audit import Entry, Subject
from dueline_server.domain.ids import new_id
from dueline_server.engine.engine import Engine
from dueline_server.store import audit as trail
from dueline_server.store.db.transaction import Transaction


class Change(NamedTuple):
    """One task of a call, which has just run and written something."""

    tx: Transaction
    principal: Principal
    request: Any
    # What the task returned.
    answer: Any


class Touched(NamedTuple):
    subjects: Sequence[Subject]
    changed: int = 1
    # By default, the name of the first subject.
    target: str = ""


class Audit(NamedTuple):
    """How the entries of one method are made. `api.audited` has those of each kind of record."""

    # A task that touched no subject makes no entry.
    touched: Callable[[Change], Touched]
    # The fields of the request that the entry shows as its details.
    details: Collection[str] = ()


def auditing(handle: Handler, method: str, audit: Audit) -> Handler:
    async def call(engine: Engine, principal: Principal, request: Any) -> Message:
        entry_id, reason = new_id(), limits.check_name("reason", request.reason)

        def record(tx: Transaction, answer: Any) -> None:
            subjects, changed, target = audit.touched(Change(tx, principal, request, answer))
            if subjects:
                caller = entry_id, tx.now, principal.name, principal.address, method
                details = fields_in_words(request, audit.details)
                entry = Entry(*caller, target or subjects[0].name, changed, reason, details)
                trail.record(tx, entry, subjects)

        return await handle(engine.following_changes_with(record), principal, request)

    return call


def address_of(peer: str | tuple[str, int]) -> str:
    """The IP address in an HTTP server's pair, or in gRPC's `ipv6:%5B::1%5D:7717`."""
    if not isinstance(peer, str):
        return peer[0]
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


def fields_in_words(request: Message, names: Collection[str]) -> str:
    """Such as `queue=mail priority=3`. Of a field that holds data, only the name is shown."""
    words = []
    for field, value in request.ListFields():
        if field.name not in names:
            continue
        if field.name.endswith(("data", "_json")):
            words.append(field.name)
            continue
        [shown] = MessageToDict(type(request)(**{field.name: value}), False, True).values()
        is_one_word = isinstance(shown, str) and shown.isprintable() and len(shown.split()) == 1
        words.append(f"{field.name}={shown if is_one_word else json.dumps(shown)}")
    return " ".join(words)
