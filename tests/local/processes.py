import socket
from contextlib import contextmanager

import psutil

from tests.support.tools import eventually


def expect_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    eventually(lambda: all(map(is_gone, processes)), 60)


@contextmanager
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield f"127.0.0.1:{holder.getsockname()[1]}"
