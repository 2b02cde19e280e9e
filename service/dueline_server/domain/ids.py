"""Run ids, job ids and lease tokens."""

import hashlib
import os
import re
import secrets
import time
import uuid
from collections.abc import Sequence

from dueline_server.domain.errors import Invalid, quoted

PARTITIONS = 64

is_canonical_uuid = re.compile(
    r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"
).fullmatch
_HEX_DIGITS_AS_ZERO = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_ZERO_UUID_AND_COMMA = b"00000000-0000-0000-0000-000000000000,"

_LARGEST_TOKEN = 2**63 - 1
# No try ever has this token, so text that is not a token reads as a stale lease.
NO_LEASE = -1


def checked_uuid(field: str, text: str) -> str:
    """The canonical spelling of a UUID, however it was typed."""
    if is_canonical_uuid(text):
        return text
    if not text:
        raise Invalid(field, "is required")
    try:
        return str(uuid.UUID(text.strip()))
    except ValueError:
        raise Invalid(field, f"{quoted(text)} is not a UUID") from None


def are_canonical_uuids(texts: Sequence[str]) -> bool:
    """Ten times as fast as asking of each."""
    shape = ",".join([*texts, ""]).encode().translate(_HEX_DIGITS_AS_ZERO)
    return shape == _ZERO_UUID_AND_COMMA * len(texts)


def new_id() -> str:
    """A version 7 UUID. Its time only keeps index inserts together and is never read back."""
    return _time_ordered(time.time_ns() // 1_000_000, "7", os.urandom(9).hex())


def tick_run_id(job_id: str, tick: int) -> str:
    """The same job and tick always give the same id, so the id's index forbids a second run."""
    return _time_ordered(tick // 1_000, "8", digest(job_id, tick, size=9).hex())


def event_run_id(job_id: str, event_seq: int, published_at: int) -> str:
    """As `tick_run_id`, for the tick that an event is."""
    noise = digest(job_id, "event", event_seq, size=9).hex()
    return _time_ordered(published_at // 1_000, "8", noise)


def legacy_child_id(parent_id: str, path: str) -> str:
    """The id that the SDKs of version 0.1 derived for a child."""
    noise = hashlib.sha256(f"{parent_id}/{path}".encode()).hexdigest()
    return f"{parent_id[:13]}-8{noise[:3]}-8{noise[3:6]}-{noise[6:18]}"


def _time_ordered(millis: int, version: str, noise: str) -> str:
    stamp = f"{millis % 2**48:012x}"
    return f"{stamp[:8]}-{stamp[8:]}-{version}{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def digest(*parts: object, size: int = 8) -> bytes:
    """A hash that is stored or shown, and so must never change."""
    return hashlib.blake2b("\x1f".join(map(str, parts)).encode(), digest_size=size).digest()


def partition_of(job_id: str) -> int:
    return digest(job_id)[0] % PARTITIONS


def new_lease_secret() -> int:
    """Unguessable, with room to add a run's seq and still fit 63 bits."""
    return secrets.randbits(62)


def parse_lease_token(text: str) -> int:
    try:
        token = int(text)
    except ValueError:
        return NO_LEASE
    return token if 0 <= token <= _LARGEST_TOKEN else NO_LEASE


def parse_lease_tokens(texts: Sequence[str]) -> list[int]:
    try:
        tokens = list(map(int, texts))
        if min(tokens) >= 0 and max(tokens) <= _LARGEST_TOKEN:
            return tokens
    except ValueError:
        pass
    return list(map(parse_lease_token, texts))
