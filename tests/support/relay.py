"""A fixed loopback port in front of a process that comes and goes, with wires that can be cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port=None, listen=("127.0.0.1", 0), idle_s=None):
        """With `idle_s`, it drops a connection that has been quiet for so long."""
        self.connections, self._idle_s = 0, idle_s
        # None while nothing of ours listens there.
        self.target_port = target_port
        self._listener = socket.create_server(listen)
        self.port = self._listener.getsockname()[1]
        self.address = f"{listen[0]}:{self.port}"
        self._wires, self._muted = set(), set()
        self._is_dark = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near):
        with near, suppress(OSError):
            if (port := self.target_port) is None:
                return
            with socket.create_connection(("127.0.0.1", port)) as far:
                self.connections += 1
                self._wires.add(wire := (near, far))
                replies = threading.Thread(target=self._pump, args=[far, near], daemon=True)
                replies.start()
                self._pump(near, far)
                replies.join()
                self._wires.discard(wire)
                self._muted.discard(far)

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source.settimeout(self._idle_s)
            while data := source.recv(65_536):
                if not self._is_dark and source not in self._muted:
                    sink.sendall(data)
        _sever(source, sink)

    @property
    def is_in_use(self):
        return bool(self._wires)

    def lose_replies(self):
        """On the connections open now, requests still arrive and take effect. End with `cut`."""
        self._muted.update(far for _, far in list(self._wires))

    def swallow(self):
        """The connections open now fall silent for good; new ones work."""
        self._muted.update(end for wire in list(self._wires) for end in wire)

    def go_dark(self):
        """Nothing passes and nothing says so, on new connections too. End with `cut`."""
        self._is_dark = True

    def cut(self):
        for wire in list(self._wires):
            _sever(*wire)
        self._is_dark = False

    def close(self):
        _sever(self._listener)
        self._listener.close()
        self.cut()


def _sever(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
