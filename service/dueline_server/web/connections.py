"""Bounds the HTTP port's connections: their number, and what a slow one may hold."""

import asyncio
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from dueline_server.domain.limits import MAX_TRANSFER_S, MIB

# A client that is reading has taken a whole reply by then, unless its link is slow.
_SLOW_READER_S = 1.0
_MAX_UNREAD_BYTES = 64 * MIB


class HttpConnections:
    """What the connections of one port share."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.open: set[HttpConnection] = set()
        # Both are in order, oldest first. Slow readers have the bytes that they have yet to read.
        self.idle: dict[HttpConnection, None] = {}
        self.slow_readers: dict[HttpConnection, int] = {}

    def protocol_class(self) -> type["HttpConnection"]:
        return type("HttpConnection", (HttpConnection,), {"port": self})

    def has_room(self) -> bool:
        """Closes the connection that has been idle longest, if that is the only way."""
        if len(self.open) >= self.most and self.idle:
            next(iter(self.idle)).drop()
        return len(self.open) < self.most

    def note_slow_reader(self, connection: "HttpConnection", unread_bytes: int) -> None:
        self.slow_readers[connection] = unread_bytes
        while sum(self.slow_readers.values()) > _MAX_UNREAD_BYTES:
            next(iter(self.slow_readers)).drop()

    def forget(self, connection: "HttpConnection") -> None:
        self.open.discard(connection)
        self.idle.pop(connection, None)
        self.slow_readers.pop(connection, None)


class HttpConnection(H11Protocol):
    """Uvicorn's protocol, which by itself waits for ever for a request or for a reader."""

    port: HttpConnections
    _request_timer: asyncio.TimerHandle | None = None
    _reply_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if not self.port.has_room():
            self._refuse()
            return
        self.port.open.add(self)
        self.port.idle[self] = None
        self._watch_request()

    def _refuse(self) -> None:
        cause = f"the server has {self.port.most:,} connections open, which is --max-connections"
        body = f'{{"code":"unavailable","message":"{cause}; try again shortly"}}'
        self.transport.write(
            "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        # To close before the request has come would reset the connection, and lose the answer.
        self.loop.call_later(_SLOW_READER_S, self.drop)

    def data_received(self, data: bytes) -> None:
        if self not in self.port.open:
            return
        super().data_received(data)
        if self._is_receiving():
            self._watch_request()
        else:
            self._stop_watching_request()
        if self.cycle is not None and not self.cycle.response_complete:
            self.port.idle.pop(self, None)

    def _is_receiving(self) -> bool:
        """Whether part of a request has come, and the rest has not."""
        state = self.conn.their_state
        return state is h11.SEND_BODY or (state is h11.IDLE and bool(self.conn.trailing_data[0]))

    def _watch_request(self) -> None:
        # An API call has its own deadline and a better message, so it gets the time to end first.
        if self._request_timer is None:
            self._request_timer = self.loop.call_later(1.5 * MAX_TRANSFER_S, self.drop)

    def _stop_watching_request(self) -> None:
        if self._request_timer is not None:
            self._request_timer.cancel()
            self._request_timer = None

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._note_if_idle()

    def _note_if_idle(self) -> None:
        is_answered = self.cycle is not None and self.cycle.response_complete
        if is_answered and not self.flow.write_paused and self in self.port.open:
            self.port.idle[self] = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reply_timer = self.loop.call_later(_SLOW_READER_S, self._on_slow_reader)

    def _on_slow_reader(self) -> None:
        self._reply_timer = self.loop.call_later(MAX_TRANSFER_S, self.drop)
        self.port.note_slow_reader(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_watching_reply()
        self._note_if_idle()

    def _stop_watching_reply(self) -> None:
        self.port.slow_readers.pop(self, None)
        if self._reply_timer is not None:
            self._reply_timer.cancel()
            self._reply_timer = None

    def drop(self) -> None:
        self.port.forget(self)
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching_request()
        self._stop_watching_reply()
        self.port.forget(self)
        super().connection_lost(exc)
