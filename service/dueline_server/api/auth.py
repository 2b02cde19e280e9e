"""Finds out who is calling, and ends the calls of a token that is revoked or expires."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from dueline_server.api.callers import Callers
from dueline_server.domain.access import ANONYMOUS, Principal, Role
from dueline_server.domain.errors import Unauthenticated
from dueline_server.engine.storage import Storage
from dueline_server.store import tokens

# How long a revoked or expired token can still be taken for a good one.
TRUST_FOR_S = 0.5

_HASHES_PER_READ = 1_000


class Guard:
    def __init__(self, storage: Storage, callers: Callers, *, enabled: bool) -> None:
        self.callers = callers
        self.enabled = enabled
        self._storage = storage
        # By hash: the holder, and when the database last said so.
        self._trusted: dict[str, tuple[Principal, float]] = {}
        self._open_calls: dict[asyncio.Timeout, str] = {}
        # Why each call that has been cut short must end.
        self._causes: dict[asyncio.Timeout, str] = {}

    async def admit(self, authorization: str, roles: Collection[Role], action: str) -> Principal:
        """Takes the value of an `authorization` header. An admin may do anything."""
        if not self.enabled:
            return ANONYMOUS
        secret_hash, asked_at = _hash_in(authorization), time.monotonic()
        principal, trusted_at = self._trusted.get(secret_hash, (None, 0.0))
        if principal is None or asked_at - trusted_at > TRUST_FOR_S:
            found = (await self._storage.read(tokens.holders, [secret_hash]))[secret_hash]
            if isinstance(found, Unauthenticated):
                self._trusted.pop(secret_hash, None)
                raise found
            principal = found
            self._trusted[secret_hash] = principal, asked_at
        principal.check_role(roles, action)
        return principal

    @asynccontextmanager
    async def until_revoked(self, authorization: str) -> AsyncIterator[None]:
        """Cuts short a call that was admitted, if its token is revoked or expires meanwhile."""
        try:
            async with asyncio.timeout(None) as cutoff:
                self._open_calls[cutoff] = _hash_in(authorization) if self.enabled else ""
                try:
                    yield
                finally:
                    self._open_calls.pop(cutoff, None)
                    cause = self._causes.pop(cutoff, "")
        except TimeoutError:
            if not cutoff.expired():
                raise
            raise Unauthenticated(cause) from None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TRUST_FOR_S)
            in_use = list(set(self._open_calls.values()))
            for start in range(0, len(in_use), _HASHES_PER_READ):
                hashes = in_use[start : start + _HASHES_PER_READ]
                found = await self._storage.read(tokens.holders, hashes)
                for cutoff, secret_hash in list(self._open_calls.items()):
                    if isinstance(refusal := found.get(secret_hash), Unauthenticated):
                        self._causes[cutoff] = str(refusal)
                        del self._open_calls[cutoff]
                        cutoff.reschedule(0)


def _hash_in(authorization: str) -> str:
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthenticated("authorization: send a token, as `authorization: Bearer TOKEN`")
    return tokens.hash_of(secret.strip())
