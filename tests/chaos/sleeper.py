"""A worker that lets each first lease run out, and reports on it when the run comes back.

Faults make stale results only by luck. This makes them for certain, and at the worst moment:
while another try is running.
"""

import sys
from contextlib import suppress

from dueline import Client, DeadlineExceededError, UnavailableError
from dueline.v1.worker_pb2 import RunResult, Worker
from tests.chaos.journal import Journal
from tests.chaos.workload import CAPACITY, STALE_QUEUE


def report(client, journal, runs):
    results = [
        RunResult(
            run_id=run.id,
            lease_token=run.lease_token,
            outcome="OUTCOME_SUCCEEDED",
            info=run.lease_token,
        )
        for run in runs
    ]
    journal.finished(results)
    journal.answered(client.report_result(results), [result.outcome for result in results])


def main(folder, name, addresses):
    journal, overslept = Journal(folder, name), {}
    worker = Worker(worker_id=journal.name, queues=[STALE_QUEUE], capacity=CAPACITY, lease_ms=1_000)
    with Client(addresses, timeout=5) as client:
        print("ready", flush=True)
        while True:
            with suppress(UnavailableError, DeadlineExceededError):
                runs = client.reserve_run(worker, wait_ms=1_000)
                journal.took(runs)
                again = [run for run in runs if run.id in overslept]
                stale = [overslept[run.id] for run in again]
                overslept |= {run.id: run for run in runs}
                if again:
                    report(client, journal, stale)
                    report(client, journal, again)


if __name__ == "__main__":
    main(*sys.argv[1:])
