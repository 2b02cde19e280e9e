import threading

import pytest

from dueline import Client, Worker


@pytest.fixture
def client(live_server):
    with Client(live_server.address) as connected:
        yield connected


@pytest.fixture
def worker(live_server):
    return Worker(live_server.address, capacity=20, grace=0)


@pytest.fixture
def start(live_server):
    """`start(worker)` runs it on a thread, which it returns, until the test ends."""
    started = []

    def run_in_background(worker):
        thread = threading.Thread(target=worker.run, daemon=True)
        started.append((worker, thread))
        thread.start()
        return thread

    yield run_in_background
    for worker, thread in started:
        worker.stop()
        thread.join(30)
        assert not thread.is_alive()
