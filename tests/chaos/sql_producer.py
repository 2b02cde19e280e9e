"""Enqueues in SQL transactions as many runs as each line of its input says.

It also rolls some back. Those are in no journal, so the checker reports any that comes to exist.
"""

import itertools
import random
import sys
import time

import psycopg

from dueline import Client
from dueline.sql import enqueue
from tests.chaos.journal import Journal
from tests.chaos.processes import PATIENCE_S
from tests.chaos.workload import details_of, new_runs

_BATCH_SIZES = (1, 10, 50)
_ROLLED_BACK_SHARE = 0.3


def enqueue_until_acknowledged(url, runs, rolled_back):
    while True:
        try:
            with psycopg.connect(url) as connection:
                for run in rolled_back:
                    enqueue(connection, run)
                connection.rollback()
                return [{"id": enqueue(connection, run), **details_of(run.data)} for run in runs]
        except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
            # The commit may have been made. The runs' own ids make it safe to repeat.
            time.sleep(0.05)


def main(folder, name, addresses, url, seed):
    journal, chance = Journal(folder, name), random.Random(seed)
    supply, doomed = new_runs(name, seed), new_runs(f"{name}-rolled-back", seed)
    debounced = []
    print("ready", flush=True)
    for line in sys.stdin:
        order = itertools.islice(supply, int(line))
        while batch := list(itertools.islice(order, chance.choice(_BATCH_SIZES))):
            rolled_back = [next(doomed) for _ in batch if chance.random() < _ROLLED_BACK_SHARE]
            items = enqueue_until_acknowledged(url, batch, rolled_back)
            journal.write("enqueued", [item for item in items if "debounce" not in item])
            debounced += [item for item in items if "debounce" in item]
    # Only a server can tell which run took a debounced call. By now the faults are over.
    with Client(addresses, timeout=PATIENCE_S) as client:
        for item in debounced:
            journal.write("enqueued", [item | {"id": client.get_run(item["id"]).id}])


if __name__ == "__main__":
    main(*sys.argv[1:])
