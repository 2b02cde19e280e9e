"""A server's link to PostgreSQL on loopback, which is slow, counts, and can go silent.

Unlike a `Relay`, it loses nothing by going silent: what it holds back arrives once it resumes.
"""

import queue
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

_CHUNK_BYTES = 65_536
# So that a silent link soon fills the sender's socket, as a real one does.
_CHUNKS_IN_FLIGHT = 64


class Link:
    """Give a server `link.url` in place of `url`. Use as a context manager."""

    def __init__(self, url, round_trip_ms=0):
        self.round_trip_ms = round_trip_ms
        # How often a client has sent after hearing a reply. Pipelined statements count once, as
        # long as they are all sent within `round_trip_ms`.
        self.round_trips = 0
        self.has_gone_silent = threading.Event()
        # Where new connections go.
        self.target_port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self.target_port}/", f":{self._listener.getsockname()[1]}/")
        self._changed = threading.Condition()
        self._wires = set()
        self._bytes_until_silence, self._stalling_text = None, None
        self._holds_replies = False
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    @property
    def is_in_use(self):
        return bool(self._wires)

    @property
    def ports(self):
        """The port by which the database knows each open connection."""
        return [wire.port for wire in list(self._wires)]

    def go_silent(self, after_bytes=0):
        """Once that many more bytes have reached the database, nothing passes, not even a close."""
        with self._changed:
            self._bytes_until_silence = after_bytes
            if not after_bytes:
                self.has_gone_silent.set()

    def hold_replies(self):
        """Requests still arrive and take effect."""
        self._holds_replies = True

    def stall_requests_with(self, text):
        """Each connection that sends this text stops there, as if the statement were slow."""
        self._stalling_text = text.encode()

    @property
    def stalled_requests(self):
        return sum(wire.is_stalled for wire in list(self._wires))

    def resume(self):
        with self._changed:
            self._bytes_until_silence, self._stalling_text = None, None
            self._holds_replies = False
            self.has_gone_silent.clear()
            self._changed.notify_all()

    def cut(self):
        """Breaks the connections that are open, losing what was held back. New ones work."""
        for wire in list(self._wires):
            _shut(wire.client, wire.database)
        self.resume()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        target = "127.0.0.1", self.target_port
        with client, suppress(OSError), socket.create_connection(target) as far:
            self._wires.add(wire := _Wire(client, far))
            replies = _in_background(self._carry, wire, far, client, self._pass_reply)
            self._carry(wire, client, far, self._pass_request)
            replies.join()
            self._wires.discard(wire)

    def _carry(self, wire, source, sink, pass_on):
        """One direction. Reading goes on while earlier bytes are under way."""
        under_way = queue.Queue(_CHUNKS_IN_FLIGHT)
        _in_background(self._read, wire, source, under_way)
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (chunk := under_way.get()) is not None:
            arrives_at, data = chunk
            if (wait_s := arrives_at - time.monotonic()) > 0:
                time.sleep(wait_s)
            try:
                pass_on(wire, data)
            except OSError:
                _shut(source)
        self._wait_while(self.has_gone_silent.is_set)
        _shut(sink)

    def _read(self, wire, source, under_way):
        with suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                if source is wire.client and wire.has_heard_reply:
                    wire.has_heard_reply = False
                    self.round_trips += 1
                under_way.put((time.monotonic() + self.round_trip_ms / 2_000, data))
        under_way.put(None)

    def _pass_request(self, wire, data):
        if (text := self._stalling_text) and text in data:
            wire.is_stalled = True
            self._wait_while(lambda: self._stalling_text)
            wire.is_stalled = False
        while data:
            allowed = self._allowance(len(data))
            wire.database.sendall(data[:allowed])
            data = data[allowed:]

    def _allowance(self, wanted):
        with self._changed:
            self._wait_while(self.has_gone_silent.is_set)
            if self._bytes_until_silence is None:
                return wanted
            allowed = min(wanted, self._bytes_until_silence)
            self.go_silent(self._bytes_until_silence - allowed)
            return allowed

    def _pass_reply(self, wire, data):
        self._wait_while(lambda: self._holds_replies or self.has_gone_silent.is_set())
        wire.has_heard_reply = True
        wire.client.sendall(data)

    def _wait_while(self, is_held):
        with self._changed:
            self._changed.wait_for(lambda: not is_held())


class _Wire:
    def __init__(self, client, database):
        self.client, self.database = client, database
        self.port = database.getsockname()[1]
        self.has_heard_reply, self.is_stalled = True, False


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _shut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
