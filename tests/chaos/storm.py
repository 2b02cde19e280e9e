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
    trips,
    workflow_checker,
    workflows,
    workload,
)
from tests.chaos.fleet import PATIENCE_S, Fleet

_SECOND_US = 1_000_000
_ANY_IN_INBOX = "SELECT 1 FROM dueline.inbox LIMIT 1"


class Stalled(Exception):
    """Work stopped moving, and did not resume by itself."""


@dataclass
class Verdict:
    faults: Counter
    evidence: checker.Evidence
    workflows: workflow_checker.Evidence
    timed_calls: list
    events: event_checker.Evidence
    undos: int
    violations: dict

    def figures(self):
        evidence = self.evidence
        tries = Counter(ended.outcome for run in evidence.runs.values() for ended in run.run_info)
        return {
            "faults": self.faults.total(),
            "acknowledged runs": len(evidence.enqueued),
            "accepted results": sum(ack["accepted"] for ack in evidence.answered),
            "stale results refused": sum(not ack["accepted"] for ack in evidence.answered),
            "lost tries": tries[status_pb2.OUTCOME_LOST],
            "debounced calls": sum("debounce" in item for item in evidence.enqueued),
            "ordered tries": sum(bool(grant["line"]) for grant in evidence.took),
            "tries under a key's rate": sum(bool(grant["costs"]) for grant in evidence.took),
            "tries sent ahead": len(evidence.sent_ahead),
            "workflows": len(self.workflows.began),
            "signals": len(self.workflows.signal_sent),
            "undone steps": self.undos,
            "timed calls": len(self.timed_calls),
            "events": len(self.events.published),
            "ticks": sum(map(len, evidence.ticks.values())),
        }


def storm(
    database,
    folder,
    *,
    seed,
    fault_count,
    run_count,
    server_module="dueline_cli",
    longest_call_s=contention.LONGEST_CALL_S,
):
    """The seed fixes the runs and the faults, but not how they interleave."""
    chance = random.Random(f"{seed} {database}")
    planned = faults.plan(database, fault_count, chance)
    with Fleet(database, folder, server_module) as fleet:
        fleet.start_servers()
        client = fleet.enter_context(Client(fleet.addresses(), timeout=PATIENCE_S))
        fleet.start_clients(seed)
        first_ticks = _set_up(client)
        share = -(-run_count // ((len(planned) + 1) * len(fleet.producers)))
        pauses = []
        for number, fault in enumerate(planned):
            _order_runs(fleet, share)
            (client.resume_job if number % 2 else client.pause_job)(workflows.LISTENING_JOBS[-1])
            if number % 3 == 0:
                pauses.append(_pause_tenant(client))
            time.sleep(chance.uniform(0, 0.1))
            fault(fleet, chance)
        _order_runs(fleet, share)
        for process in fleet.supervised:
            process.wait_until_up()
        fleet.contention.finish()
        _finish_producing(fleet)
        ticks = {name: _pause(client, name, first) for name, first in first_ticks.items()}
        # What is left unfinished is for the checker to name.
        with suppress(Stalled):
            if fleet.cluster:
                _wait("admitting", lambda: not fleet.cluster.execute(_ANY_IN_INBOX), every_s=0.3)
            _drain(client)
        runs = {run.id: run for run in client.list_runs(page_size=1_000)}
        skips = {name: list(client.list_skips(name)) for name in ticks}
        trip_steps = trips.stored_steps(client, runs)
        stored_events = list(client.list_events(page_size=1_000))
        event_skips = {name: list(client.list_skips(name)) for name in workflows.LISTENING_JOBS}
    events = journal.read_all(folder)
    published = event_checker.Evidence.of(events, stored_events, runs.values(), event_skips)
    of_trips = {run_id: runs.pop(run_id) for run_id in trip_steps}
    of_workflows = {i: runs.pop(i) for i, run in list(runs.items()) if run.queue == workflows.QUEUE}
    contended = {runs.pop(i).id for i, run in list(runs.items()) if run.queue == contention.QUEUE}
    flows = workflow_checker.Evidence.of(events, of_workflows)
    logged = (events.get(event, []) for event in ("enqueued", "took", "finished", "answered"))
    evidence = checker.Evidence(*logged, runs, ticks, skips, pauses)
    violations = checker.violations(evidence) | workflow_checker.violations(flows)
    violations |= contention.violations(fleet.contention, fleet.absences, contended, longest_call_s)
    violations |= trips.violations(events, of_trips, trip_steps)
    violations |= event_checker.violations(published)
    if problems := list(fleet.problems()):
        violations["problems"] = problems
    counts = Counter(fault.__name__ for fault in planned)
    return Verdict(
        counts,
        evidence,
        flows,
        fleet.contention.calls,
        published,
        trips.count_undos(trip_steps),
        violations,
    )


def _set_up(client):
    """Returns each job's first tick."""
    client.update_queue("capped", concurrency_limit=workload.QUEUE_LIMIT)
    client.update_queue("paced", rate_limit=(workload.RATE_RUNS, workload.RATE_PER_MS))
    for job in workflows.listening_jobs():
        client.upsert_job(job_pb2.Job(**job))
    jobs = [client.upsert_job(job_pb2.Job(**job)).job for job in workload.jobs()]
    return {job.job_name: job.next_run_at.ToMicroseconds() for job in jobs}


def _pause(client, name, first_tick):
    """Returns the ticks that the job must account for."""
    return range(first_tick, client.pause_job(name).updated_at.ToMicroseconds() + 1, _SECOND_US)


def _pause_tenant(client):
    """Returns a span that lies wholly within the pause, which outlasts the start of a fault."""
    pause = client.pause(tenant_id=workload.PAUSED_TENANT, for_ms=700)
    # The database is on this host, and so has this clock.
    return time.time_ns() // 1_000, pause.until_at.ToMicroseconds()


def _logged_bytes(fleet, pattern):
    return sum(path.stat().st_size for path in fleet.folder.glob(f"{pattern}.jsonl"))


def _order_runs(fleet, share):
    """Returns once runs are being both added and done, so that the next fault meets them."""
    added = _logged_bytes(fleet, "producer*")
    for producer in fleet.producers:
        print(share, file=producer.stdin, flush=True)
    _wait("enqueuing", lambda: _logged_bytes(fleet, "producer*") > added)
    done = _logged_bytes(fleet, "*worker*")
    _wait("working", lambda: _logged_bytes(fleet, "*worker*") > done)


def _finish_producing(fleet):
    for producer in fleet.producers:
        producer.stdin.close()
    _wait(
        "enqueuing",
        lambda: all(producer.poll() is not None for producer in fleet.producers),
        progress=lambda: _logged_bytes(fleet, "producer*"),
    )
    assert not any(p.returncode for p in fleet.producers), f"a producer failed; see {fleet.folder}"


def _drain(client):
    def unfinished():
        queues = (queue for queue in client.list_queues() if queue.name != contention.QUEUE)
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
