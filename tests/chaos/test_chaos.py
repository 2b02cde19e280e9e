"""The short form of `make chaos`, and proof that its checker can fail."""

import dataclasses

import pytest

from dueline.v1.job_pb2 import Skip
from dueline.v1.status_pb2 import JobStatus
from tests.chaos import checker, contention, event_checker, faults, trip_checker, workflow_checker
from tests.chaos.storm import storm
from tests.support.postgres import find_binaries
from tests.support.tools import missing

# Whether these come about in so short a run depends on the machine's pace.
UNCERTAIN = {"tries sent ahead", "faults begun during another"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("database", faults.KINDS)
def test_faults_lose_nothing_double_nothing_and_break_no_limit(tmp_path, database):
    if database == "postgres" and find_binaries() is None:
        missing("PostgreSQL")
    every_kind = len(faults.KINDS[database])
    # The promise is 10 s; the rest is for a busy machine.
    sizes = {"turns": range(every_kind), "runs_per_fault": 1_500 // every_kind}
    verdict = storm(database, tmp_path, seed=1, longest_call_s=30, **sizes)

    assert verdict.violations() == {}
    assert len(verdict.faults) == every_kind
    assert verdict.figures()["acknowledged runs"] >= 1_500
    assert {name for name, count in verdict.figures().items() if not count} <= UNCERTAIN
    assert len(trip_checker.cancels(verdict.trips)) == 7
    for rule, changes in forgeries(verdict.evidence):
        assert list(rule(dataclasses.replace(verdict.evidence, **changes))), rule.__name__
    for rule, changes in workflow_forgeries(verdict.workflows):
        assert list(rule(dataclasses.replace(verdict.workflows, **changes))), rule.__name__
    for rule, changes in event_forgeries(verdict.events):
        assert list(rule(dataclasses.replace(verdict.events, **changes))), rule.__name__
    for rule, changes in trip_forgeries(verdict.trips):
        assert list(rule(dataclasses.replace(verdict.trips, **changes))), rule.__name__


def trip_forgeries(evidence):
    rules, undone, unbooked = trip_checker, evidence.undone, evidence.unbooked
    return [
        (rules.unended_trips, {"states": {}}),
        (rules.wrongly_undone, {"undone": {i: legs[::-1] for i, legs in undone.items()}}),
        (rules.wrongly_undone, {"undone": {i: legs + legs[-1:] for i, legs in undone.items()}}),
        (rules.wrongly_undone, {"unbooked": [i for i in unbooked if i["leg"] != "flight"]}),
        (rules.wrongly_undone, {"unbooked": [i | {"at": -i["at"]} for i in unbooked]}),
        (rules.wrongly_undone, {"unbooked": [*unbooked, unbooked[0] | {"key": "another"}]}),
    ]


def event_forgeries(evidence):
    rules, runs = event_checker, evidence.runs
    return [
        (rules.lost_or_doubled_events, {"stored": evidence.stored[1:]}),
        (
            rules.missed_or_reordered_events,
            {"received": [i | {"wait": 0} for i in evidence.received]},
        ),
        (rules.doubled_or_missing_event_ticks, {"runs": runs[1:]}),
        (rules.doubled_or_missing_event_ticks, {"runs": [*runs, runs[0]]}),
        (rules.doubled_or_missing_event_ticks, {"skips": {runs[0].job_name: [Skip(count=10**6)]}}),
    ]


def workflow_forgeries(evidence):
    ran, received, joined = evidence.step_ran[0], evidence.signal_received[0], evidence.joined[0]
    rules = workflow_checker
    return [
        (rules.unfinished_workflows, {"runs": {"pending": JobStatus(state="JOB_STATE_PENDING")}}),
        (rules.repeated_steps, {"step_ran": [ran | {"reserved_at": float("inf")}]}),
        (rules.lost_or_doubled_signals, {"signal_received": []}),
        (
            rules.lost_or_doubled_signals,
            {"signal_received": [*evidence.signal_received, received | {"number": 9}]},
        ),
        (rules.early_or_doubled_joins, {"joined": [joined | {"states": [0, 0]}]}),
    ]


def forgeries(evidence):
    """Rules, each with a change to sound evidence that it must notice."""
    runs = evidence.runs

    def without(run_id):
        return {"runs": {key: run for key, run in runs.items() if key != run_id}}

    def with_twin(run):
        twin = JobStatus()
        twin.CopyFrom(run)
        twin.id = "twin"
        return {"runs": runs | {twin.id: twin}}

    enqueued = runs[evidence.enqueued[0]["id"]]
    ticked = next(run for run in runs.values() if run.job_name == "every-tick")
    accepted = next(ack for ack in evidence.answered if ack["accepted"])
    unseen = [grant for grant in evidence.took if grant["id"] != ticked.id]
    return [
        (checker.lost_runs, without(enqueued.id)),
        (checker.doubled_runs, with_twin(enqueued)),
        (checker.lost_results, without(evidence.grants[accepted["token"]]["id"])),
        (checker.stale_results, {"answered": [a | {"accepted": True} for a in evidence.answered]}),
        (checker.doubled_or_missing_ticks, with_twin(ticked)),
        (checker.doubled_or_missing_ticks, without(ticked.id) | {"took": unseen}),
        (checker.lost_or_stale_edits, {"took": [g | {"serial": "old"} for g in evidence.took]}),
        (checker.wrongly_sent_ahead, {"took": [g | {"reserved_at": 0} for g in evidence.took]}),
        (
            checker.runs_out_of_order,
            {"took": [g | {"reserved_at": -g["reserved_at"]} for g in evidence.took]},
        ),
        *(
            (checker.leases_under_a_pause, {"pauses": [pause._replace(start=0, end=float("inf"))]})
            for pause in evidence.pauses[:3]
        ),
        (checker.deadlocked_runs, {"finished": []}),
        (checker.wrong_batches, {"batched": [evidence.batched[0] | {"tenants": [None, 7]}]}),
        (checker.exceeded_limits, {"took": [g | {"costs": {"fast": 31}} for g in evidence.took]}),
        (checker.exceeded_limits, {"took": [grant | {"at": 0} for grant in evidence.took]}),
    ]


def test_the_checker_fails_on_a_slow_call_unless_its_server_was_away():
    calls = [contention.Call("Enqueue", server, 100, 112) for server in ("up", "frozen")]
    absences = {"up": [(90, 101), (100, 100.5), (100, 101)], "frozen": [(105, 108)]}
    found = contention.slow_calls(contention.Evidence(calls, absences, set(), set()))
    assert list(found) == ["Enqueue took 11.0 s on up from 100.0, with the database up"]


def test_the_checker_fails_when_fencing_is_broken(tmp_path):
    verdict = storm(
        "sqlite",
        tmp_path,
        seed=1,
        turns=(),
        runs_per_fault=20,
        server_module="tests.chaos.unfenced",
    )
    found = "\n".join(verdict.violations()["stale_results"])
    assert "was accepted, though a later try was handed out" in found
    assert "was ended by another try's result" in found
