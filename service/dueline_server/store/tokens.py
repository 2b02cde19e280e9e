"""Bearer tokens. Only a hash of each is stored."""

import hashlib
import json
import os
import pwd
import secrets
import socket
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain import limits
from dueline_server.domain.access import ANONYMOUS, Principal, Quota, Role
from dueline_server.domain.audit import Entry, Kind, Subject
from dueline_server.domain.errors import AlreadyExists, Invalid, NotFound, Unauthenticated, quoted
from dueline_server.domain.ids import new_id
from dueline_server.domain.times import LATEST, instant_in_words
from dueline_server.store import audit, quotas
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import tokens

# The methods that the audit trail gives for the commands which work on the database itself.
CREATE, REVOKE = AUDITED_COMMANDS = "CreateToken", "RevokeToken"


class StoredToken(NamedTuple):
    principal: Principal
    created_at: int
    expires_at: int | None
    has_expired: bool


def hash_of(secret: str) -> str:
    # A secret is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def create(
    tx: Transaction,
    principal: Principal,
    *,
    lifetime_us: int | None = None,
    max_pending: int | None = None,
    reason: str = "",
) -> str:
    """Returns the secret, which cannot be read again."""
    name, queues = limits.check_name("name", principal.name, required=True), principal.queues
    if name == ANONYMOUS.name:
        raise Invalid("name", f"{name!r} stands for callers without a token")
    for queue in queues or ():
        limits.check_name("queue", queue, required=True)
    if principal.tenant_id is not None:
        limits.check_range("tenant", principal.tenant_id, -(2**63), 2**63 - 1)
    if tx.execute(sa.select(tokens.c.name).where(tokens.c.name == name)).first():
        raise AlreadyExists(f"a token named {quoted(name)} exists; revoke it first")
    expires_at = None if lifetime_us is None else tx.now + lifetime_us
    if expires_at is not None and not tx.now < expires_at <= LATEST:
        raise Invalid("expires", "must be above 0 and end before the year 10000")
    if max_pending is not None:
        limits.check_range("max-pending", max_pending, 1, 2**62)
    secret = "dl_" + secrets.token_urlsafe(32)
    row = {
        "name": name,
        "secret_hash": hash_of(secret),
        "role": principal.role.value,
        "queues_json": None if queues is None else json.dumps(sorted(queues)),
        "tenant_id": principal.tenant_id,
        "created_at": tx.now,
        "expires_at": expires_at,
        "quota_id": max_pending and quotas.create(tx),
        "max_pending": max_pending,
    }
    tx.execute(tokens.insert(), row)
    rights = {
        "role": principal.role.value,
        "queues": queues and ",".join(sorted(queues)),
        "tenant_id": principal.tenant_id,
        "expires_at": expires_at and instant_in_words(expires_at),
        "max_pending": max_pending,
    }
    details = " ".join(f"{key}={value}" for key, value in rights.items() if value is not None)
    _record(tx, CREATE, principal, reason, details)
    return secret


def revoke(tx: Transaction, name: str, reason: str = "") -> None:
    limits.check_name("name", name, required=True)
    row = tx.execute(tokens.delete().where(tokens.c.name == name).returning(tokens)).first()
    if row is None:
        raise NotFound(f"there is no token named {quoted(name)}")
    _record(tx, REVOKE, _principal(row), reason)


def _record(tx: Transaction, method: str, token: Principal, reason: str, details: str = "") -> None:
    """These changes come through no route, so their caller is the user of this process."""
    limits.check_name("reason", reason)
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())  # A container's user may have no name.
    caller = new_id(), tx.now, f"os:{user}", socket.gethostname(), method
    subject = Subject(Kind.OTHER, token.name, None, token.tenant_id)
    audit.record(tx, Entry(*caller, token.name, 1, reason, details), [subject])


def list_all(tx: Transaction) -> list[StoredToken]:
    return [_stored(tx, row) for row in tx.execute(sa.select(tokens).order_by(tokens.c.name))]


def holders(tx: Transaction, hashes: Collection[str]) -> dict[str, Principal | Unauthenticated]:
    """For each hash, the token's holder, or why the token is refused."""
    unknown = "authorization: the token is unknown or has been revoked"
    found: dict[str, Principal | Unauthenticated] = {h: Unauthenticated(unknown) for h in hashes}
    for row in tx.execute(sa.select(tokens).where(tokens.c.secret_hash.in_(hashes))):
        token = _stored(tx, row)
        found[row.secret_hash] = _expired(row) if token.has_expired else token.principal
    return found


def _expired(row: Any) -> Unauthenticated:
    return Unauthenticated(
        f"authorization: the token {quoted(row.name)} expired at "
        f"{instant_in_words(row.expires_at)}; make a new one with `dueline token create`"
    )


def _stored(tx: Transaction, row: Any) -> StoredToken:
    has_expired = row.expires_at is not None and row.expires_at <= tx.now
    return StoredToken(_principal(row), row.created_at, row.expires_at, has_expired)


def _principal(row: Any) -> Principal:
    queues = None if row.queues_json is None else frozenset(json.loads(row.queues_json))
    quota = None if row.quota_id is None else Quota(row.quota_id, row.max_pending)
    return Principal(row.name, Role(row.role), queues, row.tenant_id, quota)
