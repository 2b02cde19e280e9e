"""`dueline token`."""

import os
import time
from typing import Annotated, Any, Literal

from dueline_cli import output, values
from dueline_cli.commands.storage import opened
from dueline_cli.options import (
    DEFAULT_DATABASE,
    AsJson,
    Database,
    Reason,
    argument,
    command_group,
    option,
)

TokenName = Annotated[
    str, argument("NAME", "Who holds it; shown in the audit trail and in revisions.")
]

_COLUMNS: output.Columns[dict[str, Any]] = {
    "NAME": lambda token: token["name"],
    "ROLE": lambda token: token["role"],
    "QUEUES": lambda token: ",".join(token["queues"] or ["any"]),
    "TENANT": lambda token: "any" if token["tenant_id"] is None else token["tenant_id"],
    "MAX PENDING": lambda token: token["max_pending"] or "any",
    "CREATED": lambda token: token["created_at"],
    "EXPIRES": lambda token: (token["expires_at"] or "never") + " (expired)" * token["expired"],
}


def create(
    name: TokenName,
    role: Annotated[
        Literal["viewer", "producer", "worker", "admin"],
        option("role", "What its holder may do.", case_sensitive=False),
    ],
    queue: Annotated[
        list[str] | None, option("queue", "Confine it to this queue; repeatable.", "NAME")
    ] = None,
    tenant: Annotated[int | None, option("tenant", "Confine it to this tenant.", "N")] = None,
    expires: Annotated[
        str | None, option("expires", "Refuse it after this long, such as 90d.", "SPAN")
    ] = None,
    max_pending: Annotated[
        int | None, option("max-pending", "Most unfinished runs that it may have enqueued.", "N")
    ] = None,
    reason: Reason = None,
    db: Database = DEFAULT_DATABASE,
) -> None:
    """Make a token and print it. It cannot be read again."""
    from dueline_server.domain.access import Principal, Role
    from dueline_server.domain.limits import wildcard_in
    from dueline_server.store import tokens

    for cause in filter(None, map(wildcard_in, queue or ())):
        raise output.CommandError(f"--queue: {cause}")
    principal = Principal(name, Role(role), frozenset(queue) if queue else None, tenant)
    lifetime_us = None if expires is None else values.milliseconds("--expires", expires) * 1_000
    is_new_default = db == DEFAULT_DATABASE and not os.path.exists(db)
    with opened(db, create=True) as database, database.write() as tx:
        secret = tokens.create(
            tx, principal, lifetime_us=lifetime_us, max_pending=max_pending, reason=reason or ""
        )
    if is_new_default:
        output.note(f"made a new database, {db}; if the server has another, name that with --db")
    output.say(secret)


def list_tokens(db: Database = DEFAULT_DATABASE, as_json: AsJson = False) -> None:
    """List the tokens' names and rights."""
    from dueline_server.domain.times import instant_in_words
    from dueline_server.store import tokens

    with opened(db) as database, database.read() as tx:
        stored = tokens.list_all(tx)
    found = [
        {
            "name": holder.name,
            "role": holder.role.value,
            "queues": None if holder.queues is None else sorted(holder.queues),
            "tenant_id": holder.tenant_id,
            "max_pending": holder.quota and holder.quota.max_pending,
            "created_at": instant_in_words(created_at),
            "expires_at": expires_at and instant_in_words(expires_at),
            "expired": has_expired,
        }
        for holder, created_at, expires_at, has_expired in stored
    ]
    output.say_list(found, _COLUMNS, "tokens", as_json=as_json)


def revoke(name: TokenName, reason: Reason = None, db: Database = DEFAULT_DATABASE) -> None:
    """Revoke a token. Once this returns, no server accepts it."""
    from dueline_server.api.auth import TRUST_FOR_S
    from dueline_server.store import tokens

    with opened(db) as database, database.write() as tx:
        tokens.revoke(tx, name, reason or "")
    time.sleep(TRUST_FOR_S)
    output.say(f"{name}: revoked")


group = command_group(
    "token",
    "Make and revoke tokens, in the database itself.",
    list=list_tokens,
    create=create,
    revoke=revoke,
)
