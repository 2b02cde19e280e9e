"""A loopback TCP proxy that can misbehave."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._muted = [], set()
        self.muting_all = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65_536):
                if not (self.muting_all or source in self._muted):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def drop_requests(self):
        """On the connections open now, silently."""
        self._muted.update(self._sockets[::2])

    def drop_replies(self):
        self._muted.update(self._sockets[1::2])

    def reset(self):
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.reset()
        for each in [self._listener, *self._sockets]:
            each.close()
