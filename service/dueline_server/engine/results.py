"""Ends and renews tries: workers' results and heartbeats, and the reaper's verdicts."""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

from dueline.v1 import status_pb2
from dueline_server.domain import tries
from dueline_server.domain.access import Principal
from dueline_server.domain.runs import STATE_OF_PHASE, Lane, Phase, Run
from dueline_server.domain.tries import SUCCEEDED, Report
from dueline_server.engine.rerouting import Routes
from dueline_server.store import lanes, leases, runs
from dueline_server.store.transaction import Transaction

# Runs are read with their history, which can be large.
_RUNS_PER_READ = 200

_MISHAPS = {tries.LOST: "a lease ran out", tries.TIMED_OUT: "a try timed out"}

Item = TypeVar("Item")

# (run id, lease token, checkpoint)
Renewal = tuple[str, int, bytes | None]


class Reports(NamedTuple):
    principal: Principal
    items: list[Report]


class Renewals(NamedTuple):
    principal: Principal
    items: list[Renewal]


class Ack(NamedTuple):
    accepted: bool
    state: status_pb2.JobState.ValueType
    reason: str = ""


class HeldLease(NamedTuple):
    expires_at: int
    cancel_requested: bool
    lane: Lane


ACCEPTED_SUCCESS = Ack(True, status_pb2.JOB_STATE_SUCCEEDED)
_NO_SUCH_RUN = Ack(False, status_pb2.JOB_STATE_UNSPECIFIED, "run_id: there is no such run")


def apply_reports(tx: Transaction, calls: Sequence[Reports]) -> list[list[Ack]]:
    if not calls:
        return []
    hidden = [_hidden_from(tx, call) for call in calls]
    # Of two reports for one try, the first stands.
    first = {
        report[:2]: report
        for call, unseen in zip(reversed(calls), reversed(hidden), strict=True)
        for report in reversed(call.items)
        if report[0] not in unseen
    }
    successes = [(r[0], r[1], r[3]) for r in first.values() if r[2] == SUCCEEDED]
    ended = leases.succeed(tx, successes)
    if len(ended) == sum(len(call.items) for call in calls):
        return [[ACCEPTED_SUCCESS] * len(call.items) for call in calls]

    succeeded = set(ended)
    _end_tries(tx, [report for report in first.values() if report[2] != SUCCEEDED])
    unsure = [r for c in calls for r in c.items if r[2] != SUCCEEDED or r[:2] not in succeeded]
    verdicts = {}
    for chunk in _chunks(unsure):
        found = runs.load(tx, {report[0] for report in chunk})
        for report in chunk:
            loaded = found.get(report[0])
            verdicts[report[:3]] = _verdict(loaded.run, report) if loaded else _NO_SUCH_RUN
    return [
        [_NO_SUCH_RUN if r[0] in unseen else verdicts.get(r[:3], ACCEPTED_SUCCESS) for r in c.items]
        for c, unseen in zip(calls, hidden, strict=True)
    ]


def _verdict(run: Run, report: Report) -> Ack:
    """A report is accepted if history holds it, whether it got there just now or earlier."""
    state, recorded = STATE_OF_PHASE[run.phase], tries.recorded_outcome(run, report[1])
    if recorded == report[2]:
        return Ack(True, state)
    if recorded is None:
        return Ack(False, state, "lease_token: is not the lease of the run's current try")
    cause = f"lease_token: is stale; that try ended as {tries.outcome_in_words(recorded)}"
    return Ack(False, state, cause)


def _end_tries(tx: Transaction, reports: Sequence[Report]) -> None:
    for chunk in _chunks(reports):
        found = runs.lock_unfinished(tx, {report[0] for report in chunk})
        _end_held(
            tx, [(run, r) for r in chunk if (run := found.get(r[0])) and run.is_held_by(r[1])]
        )


def _end_held(tx: Transaction, held: Sequence[tuple[Run, Report]]) -> None:
    routes = Routes(tx, (run for run, _ in held))
    ended = [_after_try(tx, run, report, routes) for run, report in held]
    runs.end_tries(tx, ended)
    routes.set_orphans_apart(run for run in ended if run.is_pending)


def _after_try(tx: Transaction, run: Run, report: Report, routes: Routes) -> Run:
    assert run.started_at is not None
    tx.changes.ended_tries.append(report[:2])
    tx.changes.outcomes[run.lane_id, report[2], tx.now - run.started_at] += 1
    run = run._replace(**tries.end_try(run, report, tx.now, random.random())._asdict())
    if mishap := "a run failed for good" if run.phase == Phase.FAILED else _MISHAPS.get(report[2]):
        tx.changes.mishaps.append((run.id, mishap, run.job_name, run.lane_id))
    if not run.is_pending:
        return run
    lane = routes.lane_for(run, lanes.get(tx, run.lane_id))
    if lane is None:
        return run._replace(phase=int(Phase.CANCELLED))
    lane = lane._replace(suspect=run.redeliveries >= tries.SUSPECT_AFTER_LOSSES)
    return run._replace(lane_id=lanes.intern(tx, [lane])[lane])


def reap(tx: Transaction) -> list[Report]:
    """Ends a batch of the tries whose lease or timeout has run out."""
    tx.take_turn()
    found = runs.lock_unfinished(tx, leases.expired(tx, _RUNS_PER_READ))
    verdicts = [tries.expiry_report(run) for run in found.values()]
    _end_held(tx, list(zip(found.values(), verdicts, strict=True)))
    return verdicts


def apply_renewals(tx: Transaction, calls: Sequence[Renewals]) -> list[list[HeldLease | None]]:
    hidden = [_hidden_from(tx, call) for call in calls]
    # Of two heartbeats for one try, the last checkpoint stands.
    checkpoints: dict[tuple[str, int], bytes | None] = {}
    for call, unseen in zip(calls, hidden, strict=True):
        for run_id, token, checkpoint in call.items:
            if run_id not in unseen and (
                checkpoint is not None or (run_id, token) not in checkpoints
            ):
                checkpoints[run_id, token] = checkpoint
    rows = leases.renew(tx, [(*lease, checkpoint) for lease, checkpoint in checkpoints.items()])
    lane_of = lanes.load(tx, (row[4] for row in rows))
    held = {row[:2]: HeldLease(row[2], bool(row[3]), lane_of[row[4]]) for row in rows}
    return [
        [None if item[0] in unseen else held.get(item[:2]) for item in call.items]
        for call, unseen in zip(calls, hidden, strict=True)
    ]


def audit(tx: Transaction, held: Sequence[tuple[str, int]]) -> list[Report]:
    """Learns what other servers have done to the tries that this one's streams hold.

    Adds it to the transaction's changes, and returns the verdicts of other reapers.
    """
    rows = leases.current(tx, [run_id for run_id, _ in held])
    cancel_requested = {row[:2]: row[3] for row in rows}
    tx.changes.cancelled_tries += [lease for lease in held if cancel_requested.get(lease)]
    ended = [lease for lease in held if lease not in cancel_requested]
    tx.changes.ended_tries += ended
    verdicts: list[Report] = []
    for chunk in _chunks(ended):
        found = runs.load(tx, [run_id for run_id, _ in chunk])
        for run_id, token in chunk:
            outcome = tries.recorded_outcome(found[run_id].run, token) if run_id in found else None
            if outcome in (tries.LOST, tries.TIMED_OUT):
                verdicts.append((run_id, token, outcome, b"", None))
    return verdicts


def _hidden_from(tx: Transaction, call: Reports | Renewals) -> Collection[str]:
    if not call.principal.is_confined:
        return ()
    homes = runs.homes(tx, [item[0] for item in call.items])
    return {run_id for run_id, home in homes.items() if not call.principal.sees(*home)}


def _chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[at : at + _RUNS_PER_READ] for at in range(0, len(items), _RUNS_PER_READ))
