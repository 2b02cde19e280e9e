"""One chaos run on one database: work and faults, then quiet, then the verdict."""

import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from dueline import Client
from dueline.v1 import job_pb2, status_pb2
from tests.chaos import (
    checker,
    contention,
    event_checker,
    faults,
    journal,
    trip_checker,
    trips,
    workflow_checker,
    workflows,
    workload,
)
from tests.chaos.fleet import Fleet
from tests.chaos.pauses import pausing
from tests.chaos.processes import PATIENCE_S
from tests.chaos.striker import Striker

_SECOND_US = 1_000_000
_LUMP_CHANCE = 0.15
_ANY_IN_INBOX = "SELECT 1 FROM dueline.inbox LIMIT 1"
_QUEUES_JUDGED_APART = (trips.QUEUE, workflows.QUEUE, *contention.QUEUES)


class Stalled(Exception):
    """Work stopped moving, and did not resume by itself."""


@dataclass
class Verdict:
    faults: Counter
    overlapping_faults: int
    evidence: checker.Evidence
    workflows: workflow_checker.Evidence
    events: event_checker.Evidence
    trips: trip_checker.Evidence
    calls: contention.Evidence
    problems: list

    def violations(self):
        """By the name of the rule; empty if all is well."""
        judged = [
            (checker, self.evidence),
            (workflow_checker, self.workflows),
            (event_checker, self.events),
            (trip_checker, self.trips),
            (contention, self.calls),
        ]
        found = {rule.__name__: list(rule(of)) for rules, of in judged for rule in rules.RULES}
        return {
            name: lines for name, lines in (found | {"problems": self.problems}).items() if lines
        }

    def figures(self):
        evidence = self.evidence
        tries = Counter(ended.outcome for run in evidence.runs.values() for ended in run.run_info)
        return {
            "faults": self.faults.total(),
            "faults begun during another": self.overlapping_faults,
            "acknowledged runs": len(evidence.enqueued),
            "accepted results": sum(ack["accepted"] for ack in evidence.answered),
            "stale results refused": sum(not ack["accepted"] for ack in evidence.answered),
            "lost tries": tries[status_pb2.OUTCOME_LOST],
            "debounced calls": sum("debounce" in item for item in evidence.enqueued),
            "ordered tries": sum(bool(grant["line"]) for grant in evidence.took),
            "tries under a key's rate": sum(bool(grant["costs"]) for grant in evidence.took),
            "pauses": len(evidence.pauses),
            "batches": len(evidence.batched),
            "tries sent ahead": len(evidence.sent_ahead),
            "workflows": len(self.workflows.began),
            "signals": len(self.workflows.signal_sent),
            "undone steps": sum(map(len, self.trips.undone.values())),
            "timed calls": len(self.calls.timed),
            "events": len(self.events.stored),
            "ticks": sum(map(len, evidence.ticks.values())),
        }


def storm(
    database,
    folder,
    *,
    seed,
    turns,
    runs_per_fault,
    contention_s=0,
    server_module="dueline_cli",
    longest_call_s=contention.LONGEST_CALL_S,
):
    """There is a fault for each item of `turns`.

    The seed fixes the runs and the faults, but not their victims or how they interleave.
    """
    chance = random.Random(f"{seed} {database}")
    kinds = faults.plan(database, random.Random(chance.random()))
    planned = (next(kinds) for _ in turns)
    with Fleet(database, folder, server_module) as fleet:
        fleet.start_servers()
        client = fleet.enter_context(Client(fleet.addresses(), timeout=PATIENCE_S))
        fleet.start_clients(seed)
        first_ticks = _set_up(client)
        share = -(-runs_per_fault // len(fleet.producers))
        with pausing(client) as pauses, Striker(fleet, planned, chance) as striker:
            if contention_s and fleet.cluster:
                _order_runs(fleet, share)
                faults.contend_at_length(fleet, contention_s, chance)
            due = 0
            while striker.has_more():
                due += share
                # Most runs come in lumps, which press the limits.
                count = due if chance.random() < _LUMP_CHANCE else 1
                _order_runs(fleet, count)
                due -= count
                _wait("striking", striker.strike)
        _order_runs(fleet, due + share)
        ticks = _come_to_rest(fleet, client, first_ticks)

        logged = journal.read_all(folder)
        runs = list(client.list_runs(page_size=1_000))
        plain = {run.id: run for run in runs if run.queue not in _QUEUES_JUDGED_APART}
        skips = {name: list(client.list_skips(name)) for name in ticks}
        return Verdict(
            striker.struck,
            striker.overlapping,
            checker.Evidence.of(logged, plain, ticks, skips, pauses),
            workflow_checker.Evidence.of(logged, runs),
            event_checker.Evidence.of(logged, runs, client),
            trip_checker.Evidence.of(logged, runs, client),
            fleet.contention.evidence(fleet.absences, runs, longest_call_s),
            list(fleet.problems()),
        )


def _set_up(client):
    """Returns each job's first tick."""
    client.update_queue("capped", concurrency_limit=workload.QUEUE_LIMIT)
    client.update_queue("paced", rate_limit=(workload.RATE_RUNS, workload.RATE_PER_MS))
    for job in workflows.listening_jobs():
        client.upsert_job(job_pb2.Job(**job))
    jobs = [client.upsert_job(job_pb2.Job(**job)).job for job in workload.jobs()]
    return {job.job_name: job.next_run_at.ToMicroseconds() for job in jobs}


def _order_runs(fleet, share):
    """Returns once runs are being both added and done, so that the next fault meets them."""
    added = fleet.logged_bytes(fleet.producers)
    for producer in fleet.producers.values():
        print(share, file=producer.stdin, flush=True)
    _wait("enqueuing", lambda: fleet.logged_bytes(fleet.producers) > added)
    workers = [worker.name for worker in fleet.workers]
    done = fleet.logged_bytes(workers)
    _wait("working", lambda: fleet.logged_bytes(workers) > done)


def _come_to_rest(fleet, client, first_ticks):
    """Lets all work finish. Returns by job name the ticks that it must account for."""
    for process in fleet.supervised:
        process.wait_until_up()
    fleet.contention.finish()
    _finish_producing(fleet)
    ticks = {
        name: range(first, client.pause_job(name).updated_at.ToMicroseconds() + 1, _SECOND_US)
        for name, first in first_ticks.items()
    }
    # What is left unfinished is for the checker to name.
    with suppress(Stalled):
        if fleet.cluster:
            _wait("admitting", lambda: not fleet.cluster.execute(_ANY_IN_INBOX), every_s=0.3)
        _drain(client)
    return ticks


def _finish_producing(fleet):
    producers = fleet.producers.values()
    for producer in producers:
        producer.stdin.close()
    _wait(
        "enqueuing",
        lambda: all(producer.poll() is not None for producer in producers),
        progress=lambda: fleet.logged_bytes(fleet.producers),
    )
    assert not any(p.returncode for p in producers), f"a producer failed; see {fleet.folder}"


def _drain(client):
    def unfinished():
        queues = (queue for queue in client.list_queues() if queue.name not in contention.QUEUES)
        return sum(queue.pending + queue.running for queue in queues)

    _wait("draining", lambda: not unfinished(), progress=unfinished, every_s=0.3)


def _wait(activity, is_done, progress=lambda: 0, every_s=0.02):
    """Waits for as long as `progress()` keeps changing."""
    reached, moved_at = None, time.monotonic()
    while not is_done():
        if (now_at := progress()) != reached:
            reached, moved_at = now_at, time.monotonic()
        elif time.monotonic() - moved_at > PATIENCE_S:
            raise Stalled(f"{activity} made no progress for {PATIENCE_S} s")
        time.sleep(every_s)
