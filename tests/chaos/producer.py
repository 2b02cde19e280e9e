"""Enqueues through the SDK as many runs as each line of its input says, and some workflows."""

import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dueline import Client
from tests.chaos import trips, workflows
from tests.chaos.journal import Journal
from tests.chaos.workload import details_of, new_runs, until_acknowledged

_BATCH_SIZES = (1, 10, 50, 200)
_WORKFLOWS_AT_ONCE = 64


def drive_workflow(client, journal, folder, runs):
    ids = [handle.id for handle in until_acknowledged(client.enqueue_many, runs)]
    journal.write("began", [{"ids": ids}])
    workflows.publish(client, journal, ids[0], 0)
    for number in range(workflows.SIGNALS):
        # The flow begins its waits on the same beats.
        time.sleep(workflows.until_beat_s())
        data, began_at = f"signal {number}", time.monotonic()
        until_acknowledged(client.signal, ids[0], "go", data, signal_id=data)
        journal.write("signal sent", [{"id": ids[0], "data": data, "began_at": began_at}])
    for number in range(1, workflows.EVENTS):
        # The flow is about to begin this wait, on the next beat. The later event lets it begin.
        workflows.await_mark(folder, f"{ids[0]}.{number}")
        for _ in range(number):
            time.sleep(workflows.until_beat_s())
        workflows.publish(client, journal, ids[0], number)


def main(folder, name, addresses, seed):
    journal, supply, chance = Journal(folder, name), new_runs(name, seed), random.Random(seed)
    workflow_ids, driven, added = random.Random(f"{seed} {name} workflows"), [], 0
    travelled = []
    with Client(addresses, timeout=10) as client, ThreadPoolExecutor(_WORKFLOWS_AT_ONCE) as drivers:
        print("ready", flush=True)
        for line in sys.stdin:
            order = itertools.islice(supply, int(line))
            while batch := list(itertools.islice(order, chance.choice(_BATCH_SIZES))):
                pairs = zip(until_acknowledged(client.enqueue_many, batch), batch, strict=True)
                items = ({"id": handle.id, **details_of(run.data)} for handle, run in pairs)
                journal.write("enqueued", items)
                added += len(batch)
                while len(driven) * workflows.RUNS_PER_WORKFLOW < added:
                    runs = workflows.new_workflow(workflow_ids)
                    driven.append(drivers.submit(drive_workflow, client, journal, folder, runs))
                    trip = len(travelled), workflow_ids.random()
                    travelled.append(drivers.submit(trips.drive, client, journal, *trip))
        for workflow in driven + travelled:
            workflow.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
