"""The UUIDs that the SDK chooses for runs, so that repeating an enqueue never doubles it."""

import functools
import hashlib
import os
import time
from collections.abc import Iterator

# The 12 bits after the version hold a fraction of the millisecond (RFC 9562, method 3).
_TICKS_PER_MS = 4096


def _now_ticks() -> int:
    return time.time_ns() * _TICKS_PER_MS // 1_000_000


def _id_at(ticks: int) -> str:
    clock = f"{ticks:015x}"
    noise = os.urandom(8).hex()
    variant = "89ab"[int(noise[0], 16) & 3]
    return f"{clock[:8]}-{clock[8:12]}-7{clock[12:]}-{variant}{noise[1:4]}-{noise[4:]}"


@functools.cache
def _counters() -> list[str]:
    return [f"{count:03x}" for count in range(0x1000)]


def new_id() -> str:
    """A time-ordered UUID (version 7), which the server's indexes take fastest."""
    return _id_at(_now_ticks())


def ascending_ids() -> Iterator[str]:
    """Endless version 7 UUIDs. Neighbours differ only in a counter, which makes them cheap."""
    ticks = 0
    while True:
        ticks = max(ticks + 1, _now_ticks())
        yield from map(_id_at(ticks)[:-3].__add__, _counters())


def step_key(run_id: str, name: str, number: int, item: str, *, of_undo: bool) -> str:
    """The same UUID (version 8) on every try and in every SDK."""
    path = f"item/{name}\x1f{item}" if item else f"step/{number}/{name}"
    path = f"undo/{path}" if of_undo else path
    digest = hashlib.sha256(f"{run_id}/{path}".encode(errors="surrogatepass")).hexdigest()
    return f"{run_id[:13]}-8{digest[:3]}-8{digest[3:6]}-{digest[6:18]}"
