"""Applies workers' results and heartbeats."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from dueline.v1 import status_pb2
from dueline_server.domain import rulings, tries
from dueline_server.domain.access import Principal
from dueline_server.domain.runs import STATE_OF_PHASE, Lane, Run
from dueline_server.domain.tries import SUCCEEDED, Outcome, Report
from dueline_server.domain.try_output import OutputUpdate
from dueline_server.engine import transitions
from dueline_server.engine.commands import output
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import lease, overruns, rows
from dueline_server.store.runs.lease import Renewal


class Reports(NamedTuple):
    principal: Principal
    items: list[Report]
    outputs: Sequence[OutputUpdate] = ()


class Renewals(NamedTuple):
    principal: Principal
    items: list[Renewal]
    outputs: Sequence[OutputUpdate] = ()


class Ack(NamedTuple):
    accepted: bool
    state: status_pb2.JobState.ValueType
    reason: str = ""


class HeldLease(NamedTuple):
    expires_at: int
    cancel_requested: bool
    lane: Lane


ACCEPTED_SUCCESS = Ack(True, status_pb2.JOB_STATE_SUCCEEDED)
# The server may record these while the worker still runs the handler.
_ENDED_BY_SERVER = (tries.LOST, tries.TIMED_OUT, tries.CANCELLED)
_NO_SUCH_RUN = Ack(False, status_pb2.JOB_STATE_UNSPECIFIED, "run_id: there is no such run")


def apply_reports(tx: Transaction, calls: Sequence[Reports]) -> list[list[Ack]]:
    if not calls:
        return []
    hidden = _hidden_runs(tx, calls)
    _store_outputs(tx, calls)
    first = _first_for_each_try(calls, hidden)
    succeeded = transitions.succeed(tx, [report for report in first if report.outcome == SUCCEEDED])
    if len(succeeded) == sum(len(call.items) for call in calls):
        return [[ACCEPTED_SUCCESS] * len(call.items) for call in calls]

    # A success is left over too if its run must undo its steps.
    _end_tries(tx, [r for r in first if succeeded.get(r.lease_token) != r.run_id])
    unsure = {
        report
        for call in calls
        for report in call.items
        if report.outcome != SUCCEEDED or succeeded.get(report.lease_token) != report.run_id
    }
    verdicts, timed_out = {}, set()
    for chunk in rows.in_reads(list(unsure)):
        found = rows.load(tx, {report.run_id for report in chunk})
        for report in chunk:
            if loaded := found.get(report.run_id):
                recorded = tries.recorded_outcome(loaded.run, report.lease_token)
                verdicts[report] = _verdict(loaded.run, report, recorded)
                if recorded == tries.TIMED_OUT and loaded.run.slot_key:
                    timed_out.add((report.run_id, report.lease_token))
            else:
                verdicts[report] = _NO_SUCH_RUN
                # The run may have been pruned while its handler went on.
                timed_out.add((report.run_id, report.lease_token))
    # Any report shows that the handler has stopped, even one that comes too late to be accepted.
    overruns.end(tx, timed_out.intersection(map(attrgetter("run_id", "lease_token"), first)))
    return [
        [_NO_SUCH_RUN if r.run_id in unseen else verdicts.get(r, ACCEPTED_SUCCESS) for r in c.items]
        for c, unseen in zip(calls, hidden, strict=True)
    ]


def _first_for_each_try(
    calls: Sequence[Reports], hidden: Sequence[Collection[str]]
) -> list[Report]:
    reports: list[Report] = []
    for call, unseen in zip(calls, hidden, strict=True):
        reports += [r for r in call.items if r.run_id not in unseen] if unseen else call.items
    if len(set(map(attrgetter("lease_token"), reports))) == len(reports):
        return reports
    return list({(r.run_id, r.lease_token): r for r in reversed(reports)}.values())


def _verdict(run: Run, report: Report, recorded: Outcome | None) -> Ack:
    """A report is accepted if history holds it, whether it got there just now or earlier."""
    state = STATE_OF_PHASE[run.phase]
    if recorded in rulings.possible_outcomes(run, report):
        return Ack(True, state)
    if run.is_held_by(report.lease_token):
        return Ack(False, state, "outcome: cannot be TIMED_OUT, as the run has no timeout")
    if recorded is None:
        return Ack(False, state, "lease_token: is not the lease of the run's current try")
    cause = f"lease_token: is stale; that try ended as {tries.outcome_in_words(recorded)}"
    return Ack(False, state, cause)


def _end_tries(tx: Transaction, reports: Sequence[Report]) -> None:
    for chunk in rows.in_reads(reports):
        found = rows.lock_unfinished(tx, {report.run_id for report in chunk})
        held = [
            (run, report)
            for report in chunk
            if (run := found.get(report.run_id))
            and run.is_held_by(report.lease_token)
            and (report.outcome != tries.TIMED_OUT or run.current_timeout_ms)
        ]
        transitions.end_tries(tx, held)


def apply_renewals(tx: Transaction, calls: Sequence[Renewals]) -> list[list[HeldLease | None]]:
    hidden = _hidden_runs(tx, calls)
    _store_outputs(tx, calls)
    # Of two heartbeats for one try, the last checkpoint stands.
    last: dict[tuple[str, int], Renewal] = {}
    for call, unseen in zip(calls, hidden, strict=True):
        for item in call.items:
            key = item.run_id, item.lease_token
            if item.run_id not in unseen and (item.checkpoint is not None or key not in last):
                last[key] = item
    renewed = lease.renew(tx, list(last.values()))
    lane_of = lanes.load(tx, (each.lane_id for each in renewed))
    held = {
        (each.id, each.lease_token): HeldLease(
            each.expires_at, bool(each.cancel_requested), lane_of[each.lane_id]
        )
        for each in renewed
    }
    if len(held) < len(last):
        overruns.renew(tx, [key for key in last if key not in held])
    return [
        [None if r.run_id in unseen else held.get((r.run_id, r.lease_token)) for r in call.items]
        for call, unseen in zip(calls, hidden, strict=True)
    ]


def audit(tx: Transaction, held: Mapping[int, str]) -> None:
    """Adds to the changes what other servers have done to the tries that this one's streams hold.

    Takes run ids by lease token.
    """
    current = {each.lease_token: each for each in lease.current(tx, held.values())}
    tx.changes.cancelled_tries.update(
        (token, each.id)
        for token, each in current.items()
        if each.cancel_requested and token in held
    )
    ended = [(token, run_id) for token, run_id in held.items() if token not in current]
    tx.changes.ended_tries.update(ended)
    for chunk in rows.in_reads(ended):
        found = rows.load(tx, [run_id for _, run_id in chunk])
        for token, run_id in chunk:
            outcome = tries.recorded_outcome(found[run_id].run, token) if run_id in found else None
            if outcome is not None and outcome in _ENDED_BY_SERVER:
                tx.changes.expired_tries[token] = outcome


def _store_outputs(tx: Transaction, calls: Sequence[Reports | Renewals]) -> None:
    output.store(tx, [(call.principal, update) for call in calls for update in call.outputs])


def _hidden_runs(tx: Transaction, calls: Sequence[Reports | Renewals]) -> list[Collection[str]]:
    """For each call, the runs that it names and its caller may not see."""
    named = [[i.run_id for i in c.items] if c.principal.is_confined else [] for c in calls]
    scopes = rows.scopes(tx, [run_id for ids in named for run_id in ids])
    return [
        {run_id for run_id in ids if run_id in scopes and not call.principal.sees(*scopes[run_id])}
        for call, ids in zip(calls, named, strict=True)
    ]
