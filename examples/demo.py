"""What `make run` does: a server and the quickstart worker, until Ctrl-C.

DUELINE_DB, DUELINE_LISTEN and the server's other variables apply.
"""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path


def relay(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, end="", flush=True)


def run_worker(address: str) -> int:
    worker = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("quickstart.py")],
        env={**os.environ, "DUELINE_ADDRESS": address},
        start_new_session=True,
    )
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda *_: worker.terminate())
    return worker.wait()


def main() -> int:
    # In a session of its own, so that it outlives the worker's last report.
    server = subprocess.Popen(
        [sys.executable, "-m", "dueline_cli", "serve"],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert server.stdout is not None
    try:
        greeting = server.stdout.readline()
        relay([greeting])
        threading.Thread(target=relay, args=[server.stdout], daemon=True).start()
        listening = re.search(r"listening on (\S+),", greeting)
        return run_worker(listening[1]) if listening else 1
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    sys.exit(main())
