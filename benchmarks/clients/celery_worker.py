"""A Celery application with its default settings. As a program it is a prefork worker.

Its arguments: the broker's URL, and the number of children.
"""

import sys

from celery import Celery

app = Celery("bench")


def _noop() -> None:
    pass


noop = app.task(_noop, name="noop")

if __name__ == "__main__":
    app.conf.broker_url, children = sys.argv[1:]
    app.worker_main(["--quiet", "worker", "--pool=prefork", f"--concurrency={children}"])
