"""`dueline.embedded`: a server that lives and dies with the program."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import Iterator
from types import TracebackType

from dueline._client.clients import AsyncClient, Client
from dueline._errors import DuelineError
from dueline._local_server import LocalServer


def embedded(
    db: str | os.PathLike[str] = "dueline.db",
    *,
    listen: str = "127.0.0.1:0",
    http: str | None = None,
    test_clock: bool = False,
) -> "Embedded":
    """Runs a server for the length of a block, and gives a client of it.

    `with` gives a `Client`, and `async with` an `AsyncClient`. `client.address` is for workers.
    Entering raises DuelineError if the server cannot start.

    Args:
        db: The SQLite file, which is made if it is missing.
        listen: The server's HOST:PORT. Default: a free port on loopback.
        http: The dashboard's HOST:PORT. Default: no dashboard.
        test_clock: Lets `client.advance_clock` move the server's time.
    """
    return Embedded(db, listen, http or "off", ["--test-clock"] if test_clock else [])


class Embedded:
    """What `embedded` returns."""

    def __init__(
        self, db: str | os.PathLike[str], listen: str, http: str, flags: list[str]
    ) -> None:
        self._start = functools.partial(LocalServer, db, listen=listen, http=http, flags=flags)

    def __enter__(self) -> Client:
        with contextlib.ExitStack() as stack:
            server = self._start()
            stack.callback(server.stop)
            with _options_as_arguments():
                address = server.ready.result().address
            client = stack.enter_context(Client(address, token="", tls=False))
            self._stack = stack.pop_all()
        return client

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._stack.close()

    async def __aenter__(self) -> AsyncClient:
        async with contextlib.AsyncExitStack() as stack:
            server = self._start()
            stack.push_async_callback(asyncio.to_thread, server.stop)
            with _options_as_arguments():
                address = (await asyncio.wrap_future(server.ready)).address
            client = await stack.enter_async_context(AsyncClient(address, token="", tls=False))
            self._async_stack = stack.pop_all()
        return client

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        await self._async_stack.aclose()


@contextlib.contextmanager
def _options_as_arguments() -> Iterator[None]:
    """The server's refusals name its options, where the caller wrote arguments."""
    try:
        yield
    except DuelineError as error:
        cause = re.sub(r"--(db|listen|http)\b(?!-)", r"`\1`", str(error))
        raise DuelineError(cause.replace("--test-clock", "`test_clock=True`")) from None
