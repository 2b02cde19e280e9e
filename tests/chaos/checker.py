"""Judges a chaos run from the clients' journals, and from what a client reads back at the end.

A worker sends its lease token as each result's info, so a run's history says whose result it
holds. Each rule yields a line for each violation.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from dueline.v1 import job_pb2, status_pb2
from tests.chaos import workload

_SECOND_US = 1_000_000
# By the first word of a worker's name, how many runs it may be working on.
_CAPACITIES = {
    "stream": workload.CAPACITY,
    "sdk": workload.SDK_CAPACITY,
    "batch": workload.BATCH_SIZE * workload.BATCHES_AT_ONCE,
}


@dataclass
class Evidence:
    # The journals' events.
    enqueued: list
    took: list
    finished: list
    answered: list
    batched: list
    # Read back, once all is quiet: JobStatus by id, and by job name its ticks and its skips.
    runs: dict
    ticks: dict
    skips: dict
    # Each Pause that was acknowledged.
    pauses: list

    @classmethod
    def of(cls, journaled, *rest):
        names = ("enqueued", "took", "finished", "answered", "batched")
        return cls(*(journaled.get(name, []) for name in names), *rest)

    @cached_property
    def grants(self):
        return {grant["token"]: grant for grant in self.took}

    @cached_property
    def sent_ahead(self):
        """The grants whose first lease was longer than their worker asked for."""
        lease_us = workload.LEASE_MS * 1_000
        return [g for g in self.took if g["expires_at"] - g["reserved_at"] > lease_us]

    @cached_property
    def recorded(self):
        """The tries that a worker's result ended, by its lease token."""
        return {
            _token_in(ended): ended
            for run in self.runs.values()
            for ended in run.run_info
            if _token_in(ended) in self.grants
        }


def _token_in(ended):
    """A batch task's result is JSON."""
    return ended.info.strip('"')


def lost_runs(evidence):
    for item in evidence.enqueued:
        run = evidence.runs.get(item["id"])
        if run is None or not ("debounce" in item or f'"{item["serial"]}"' in run.payload):
            yield f"{item['id']} was acknowledged, and is gone"
        elif run.state != status_pb2.JOB_STATE_SUCCEEDED:
            yield f"{run.id} was acknowledged, and is {status_pb2.JobState.Name(run.state)}"
        elif evidence.grants.get(_token_in(run.run_info[-1]), {}).get("id") != run.id:
            yield f"{run.id} succeeded, but no worker did it"


def doubled_runs(evidence):
    acknowledged = {item["id"] for item in evidence.enqueued}
    for run in evidence.runs.values():
        if not run.job_name and run.id not in acknowledged:
            yield f"{run.id} exists, and no producer was told of it"
        if sum(ended.success for ended in run.run_info) > 1:
            yield f"{run.id} succeeded twice"
    for token, count in Counter(grant["token"] for grant in evidence.took).items():
        if count > 1:
            yield f"one try of {evidence.grants[token]['id']} was delivered {count} times"


def lost_results(evidence):
    for ack in evidence.answered:
        ended, run_id = evidence.recorded.get(ack["token"]), evidence.grants[ack["token"]]["id"]
        if ack["accepted"] and (ended is None or ended.outcome != ack["outcome"]):
            yield f"a result for {run_id} was accepted, and is not in its history"


def stale_results(evidence):
    tries = defaultdict(list)
    for grant in evidence.took:
        tries[grant["id"]].append(grant)
    for ack in evidence.answered:
        grant = evidence.grants[ack["token"]]
        later = [g for g in tries[grant["id"]] if g["reserved_at"] > grant["reserved_at"]]
        if not ack["accepted"]:
            if ack["token"] in evidence.recorded:
                yield f"a result for {grant['id']} was refused, and is in its history"
        elif ack["outcome"] == status_pb2.OUTCOME_SUCCEEDED and later:
            yield f"a success for {grant['id']} was accepted, though a later try was handed out"
        elif any(other["attempts"] <= grant["attempts"] for other in later):
            yield f"a failure for {grant['id']} was accepted, and a later try does not count it"
    for token, ended in evidence.recorded.items():
        if ended.start.ToMicroseconds() != evidence.grants[token]["reserved_at"]:
            yield f"a try of {evidence.grants[token]['id']} was ended by another try's result"


def doubled_or_missing_ticks(evidence):
    run_ids = defaultdict(set)
    for grant in evidence.took:
        run_ids[grant["job_name"], grant["tick"]].add(grant["id"])
    for run in evidence.runs.values():
        run_ids[run.job_name, run.scheduled_for.ToMicroseconds()].add(run.id)
    for name, ticks in evidence.ticks.items():
        skipped = Counter()
        for skip in evidence.skips[name]:
            first, last = skip.first_at.ToMicroseconds(), skip.last_at.ToMicroseconds()
            span = range(first, last + 1, _SECOND_US)
            skipped.update(span)
            if skip.count != len(span):
                yield f"a skip of {name} spans {len(span)} ticks and counts {skip.count}"
            if name == "every-tick" and skip.reason != job_pb2.SKIP_REASON_PAUSED:
                yield f"{name} may skip nothing, and skipped {first}"
        for tick in ticks:
            made = run_ids[name, tick]
            if len(made) + skipped[tick] != 1:
                yield f"tick {tick} of {name} has {len(made)} runs and {skipped[tick]} skips"
            elif made - evidence.runs.keys():
                yield f"the run of tick {tick} of {name} was delivered, and is gone"


def lost_or_stale_edits(evidence):
    """Each run of a debounce key has the last data that it was given, and they go in order."""
    last_calls = {}
    for item in sorted(evidence.enqueued, key=lambda item: item.get("number", 0)):
        if "debounce" in item and item["id"] in evidence.runs:
            last_calls[item["id"]] = item
    for grant in evidence.took:
        if (call := last_calls.get(grant["id"])) and grant["serial"] != call["serial"]:
            yield f"{grant['id']} was last given {call['serial']}, and ran {grant['serial']}"
    runs_by_key = defaultdict(list)
    for run_id, call in last_calls.items():
        runs_by_key[call["debounce"]].append(evidence.runs[run_id])
    for key, runs in runs_by_key.items():
        runs.sort(key=lambda run: json.loads(run.payload)["number"])
        for older, newer in pairwise(runs):
            starts = [ended.start.ToMicroseconds() for ended in newer.run_info]
            if starts and starts[0] < older.finished_at.ToMicroseconds():
                yield f"{newer.id} of {key} started before {older.id}, with older data, finished"


def runs_out_of_order(evidence):
    numbers_by_line = defaultdict(list)
    for grant in sorted(evidence.took, key=lambda grant: grant["reserved_at"]):
        if grant["line"]:
            numbers_by_line[grant["line"]].append(grant["number"])
    for line, numbers in numbers_by_line.items():
        for earlier, later in pairwise(numbers):
            if later < earlier:
                yield f"run {later} of {line} was tried after run {earlier}"


def leases_under_a_pause(evidence):
    by_target = defaultdict(list)
    for pause in evidence.pauses:
        by_target[pause.field, pause.value].append(pause)
    for (field, value), pauses in by_target.items():
        for grant in (grant for grant in evidence.took if grant[field] == value):
            if any(pause.start < grant["reserved_at"] < pause.end for pause in pauses):
                yield f"{grant['id']} was leased while the {field} {value} was paused"


def deadlocked_runs(evidence):
    """Once the faults and the pauses are over, every run under a key must get its turn."""
    done = {evidence.grants[item["token"]]["id"] for item in evidence.finished}
    for item in evidence.enqueued:
        if item.keys() & {"key", "line", "costs"} and item["id"] not in done:
            yield f"{item['id']} is under a key, and no worker ever finished it"


def wrong_batches(evidence):
    for batch in evidence.batched:
        tenants = batch["tenants"]
        if len(tenants) > workload.BATCH_SIZE or len(set(tenants)) > 1:
            yield f"{batch['by']} got one batch of runs of the tenants {tenants}"


def peaks(evidence):
    """For each limit, the most that workers saw at once, and the most allowed.

    A try whose result is in the history held its lease from before its worker logged taking it
    until after it logged finishing. Nothing is known of when any other try ended.
    """
    concurrency = {job["job_name"]: job["concurrency"] for job in workload.jobs()}
    finished_at = {item["token"]: item["at"] for item in reversed(evidence.finished)}
    steps = defaultdict(list)
    for token in evidence.recorded:
        grant = evidence.grants[token]
        limits = []
        if capacity := _CAPACITIES.get(grant["by"].partition("_")[0]):
            limits.append((f"worker {grant['by']}", capacity))
        if grant["line"]:
            limits.append((f"line {grant['line']}", 1))
        if grant["key"]:
            limits.append((f"key {grant['key']}", workload.KEY_LIMIT))
        if grant["job_name"]:
            limits.append((f"job {grant['job_name']}", concurrency[grant["job_name"]]))
        if grant["queue"] == "capped":
            limits.append(("queue capped", workload.QUEUE_LIMIT))
        for limit in limits:
            steps[limit] += [(grant["at"], 1), (finished_at[token], -1)]
    for start in (grant["reserved_at"] for grant in evidence.took if grant["queue"] == "paced"):
        window = [(start, 1), (start + workload.RATE_PER_MS * 1_000, -1)]
        steps["rate of queue paced", workload.RATE_RUNS] += window
    for grant in evidence.took:
        for key, cost in (grant["costs"] or {}).items():
            start, (limit, per_ms) = grant["reserved_at"], workload.KEY_RATES[key]
            steps[f"rate of key {key}", limit] += [(start, cost), (start + per_ms * 1_000, -cost)]
    return {name: (peak(changes), most) for (name, most), changes in steps.items()}


def peak(steps):
    """The highest sum reached by (time, change) pairs."""
    highest = level = 0
    for _, change in sorted(steps):
        level += change
        highest = max(highest, level)
    return highest


def exceeded_limits(evidence):
    for name, (seen, most) in peaks(evidence).items():
        if seen > most:
            yield f"{name} allows {most}, and reached {seen}"


def wrongly_sent_ahead(evidence):
    for grant in evidence.sent_ahead:
        is_limited = grant["queue"] in ("capped", "paced") or grant["job_name"] or grant["key"]
        is_limited = is_limited or grant["line"] or grant["costs"]
        if is_limited or getattr(evidence.runs.get(grant["id"]), "debounce_key", ""):
            yield f"{grant['id']} is under a limit or debounced, and was sent ahead"


RULES = [
    lost_runs,
    doubled_runs,
    lost_results,
    stale_results,
    doubled_or_missing_ticks,
    lost_or_stale_edits,
    runs_out_of_order,
    leases_under_a_pause,
    deadlocked_runs,
    wrong_batches,
    exceeded_limits,
    wrongly_sent_ahead,
]
