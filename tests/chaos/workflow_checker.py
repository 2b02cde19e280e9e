"""Judges the workflows of a chaos run. Each rule yields a line for each violation."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from dueline.v1.status_pb2 import JOB_STATE_SUCCEEDED, JobState
from tests.chaos.workflows import QUEUE, SIDES

# Two things this close together count as a race. It is about as long as a commit under load.
_RACE_S = 0.02


@dataclass
class Evidence:
    # The journals' events.
    began: list
    step_ran: list
    step_returned: list
    signal_sent: list
    signal_received: list
    wait_began: list
    joined: list
    # Read back, once all is quiet: JobStatus by id.
    runs: dict

    @classmethod
    def of(cls, events, runs):
        names = [name.replace("_", " ") for name in cls.__dataclass_fields__ if name != "runs"]
        own_runs = {run.id: run for run in runs if run.queue == QUEUE}
        return cls(*(events.get(name, []) for name in names), own_runs)


def unfinished_workflows(evidence):
    named = {run_id for workflow in evidence.began for run_id in workflow["ids"]}
    for run_id in named - evidence.runs.keys():
        yield f"{run_id} was acknowledged, and is gone"
    for run in evidence.runs.values():
        if run.state != JOB_STATE_SUCCEEDED:
            yield f"the {run.job_type} {run.id} is {JobState.Name(run.state)}"


def repeated_steps(evidence):
    """A try that had lost its lease may still run a step; one handed out later may not."""
    stored_by = {}
    for item in evidence.step_returned:
        if stored_by.setdefault((item["id"], item["name"]), item["value"]) != item["value"]:
            yield f"step {item['name']} of {item['id']} has returned two values"
    for item in evidence.step_ran:
        if item["reserved_at"] > stored_by.get((item["id"], item["name"]), float("inf")):
            yield f"step {item['name']} of {item['id']} ran again after it was stored"


def lost_or_doubled_signals(evidence):
    sent, received = defaultdict(list), defaultdict(set)
    for item in sorted(evidence.signal_sent, key=lambda item: item["at"]):
        sent[item["id"]].append(item["data"])
    for item in evidence.signal_received:
        received[item["id"]].add((item["number"], item["data"]))
    for run_id in sent.keys() | received.keys():
        if received[run_id] != set(enumerate(sent[run_id])):
            yield f"{run_id} was sent {sent[run_id]}, and its waits got {sorted(received[run_id])}"


def early_or_doubled_joins(evidence):
    for item in evidence.joined:
        if item["states"] != [JOB_STATE_SUCCEEDED] * 2:
            yield f"{item['id']} started when its dependencies were {item['states']}"
    children = Counter(run.parent_run_id for run in evidence.runs.values())
    for run in evidence.runs.values():
        if run.job_type == "flow" and run.state == JOB_STATE_SUCCEEDED:
            halves = json.loads(run.run_info[-1].info)["halves"]
            if (halves, children[run.id]) != (list(SIDES), len(SIDES)):
                yield f"{run.id} has {children[run.id]} children, and got {halves}"


RULES = [unfinished_workflows, repeated_steps, lost_or_doubled_signals, early_or_doubled_joins]


def races(evidence):
    """How often the races that the workload aims for came about."""
    pairs, waits = defaultdict(list), defaultdict(list)
    for run in evidence.runs.values():
        if run.job_type in SIDES:
            pairs[run.payload].append(run.finished_at.ToMicroseconds() / 1e6)
    for item in evidence.wait_began:
        waits[item["id"]].append(item["at"])
    return {
        "pairs of dependencies that ended at once": sum(
            max(ends) - min(ends) < _RACE_S for ends in pairs.values()
        ),
        "signals that raced their wait": sum(
            any(abs(at - item["began_at"]) < _RACE_S for at in waits[item["id"]])
            for item in evidence.signal_sent
        ),
    }
