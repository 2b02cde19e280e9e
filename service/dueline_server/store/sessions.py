"""Dashboard sessions. Only a hash of each secret is stored, as with tokens."""

import secrets

import sqlalchemy as sa

from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Unauthenticated
from dueline_server.domain.times import SECOND
from dueline_server.store import tokens
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import sessions

LIFETIME_US = 12 * 3_600 * SECOND
# Past this the oldest sessions end, so that a viewer cannot fill the database by signing in.
MAX_PER_TOKEN = 1_000

_session = sessions.c


def begin(tx: Transaction, token: str) -> str:
    """Starts a session with the token's rights, and returns its secret. Removes expired ones."""
    secret, token_hash = secrets.token_urlsafe(32), tokens.hash_of(token)
    surplus = (
        sa.select(_session.secret_hash)
        .where(_session.token_hash == token_hash)
        .order_by(_session.expires_at.desc())
        .offset(MAX_PER_TOKEN - 1)
    )
    is_over = (_session.expires_at <= tx.now) | _session.secret_hash.in_(surplus)
    tx.execute(sessions.delete().where(is_over))
    row = {
        "secret_hash": tokens.hash_of(secret),
        "token_hash": token_hash,
        "expires_at": tx.now + LIFETIME_US,
    }
    tx.execute(sessions.insert(), row)
    return secret


def end(tx: Transaction, secret: str) -> None:
    tx.execute(sessions.delete().where(_session.secret_hash == tokens.hash_of(secret)))


def holder(tx: Transaction, secret: str) -> Principal | Unauthenticated:
    """The holder of the session's token, or why the session is refused."""
    query = sa.select(_session.token_hash).where(
        _session.secret_hash == tokens.hash_of(secret), _session.expires_at > tx.now
    )
    token_hash = tx.execute(query).scalar()
    if token_hash is None:
        return Unauthenticated("the session has ended")
    return tokens.holders(tx, [token_hash])[token_hash]
