"""Judges the undoing of a chaos run's trips. Each rule yields a line for each violation."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from dueline.v1.status_pb2 import JOB_STATE_CANCELLED, JOB_STATE_FAILED
from dueline.v1.workflow_pb2 import STEP_KIND_FUNCTION, STEP_KIND_UNDO, STEP_STATE_SUCCEEDED
from tests.chaos import trips


@dataclass
class Evidence:
    # The journals' events.
    began: list
    cancelled: list
    booked: list
    unbooked: list
    # Read back, once all is quiet, by run id: its state, and the legs of the steps and of the undos
    # that succeeded, in the order stored.
    states: dict
    done: dict
    undone: dict

    @classmethod
    def of(cls, journaled, runs, client):
        states = {run.id: run.state for run in runs if run.queue == trips.QUEUE}
        legs = {STEP_KIND_FUNCTION: defaultdict(list), STEP_KIND_UNDO: defaultdict(list)}
        for run_id in states:
            for step in client.list_steps(run_id):
                if step.kind in legs and step.state == STEP_STATE_SUCCEEDED:
                    legs[step.kind][run_id].append(step.item)
        names = ("trip began", "trip cancelled", "booked", "unbooked")
        return cls(*(journaled.get(name, []) for name in names), states, *legs.values())


def unended_trips(evidence):
    for item in evidence.began:
        if evidence.states.get(item["id"]) not in (JOB_STATE_CANCELLED, JOB_STATE_FAILED):
            yield f"the trip {item['id']} has not ended as cancelled or failed"


def wrongly_undone(evidence):
    """What is stored and what the workers did must both be each step undone once, last first."""
    booked, unbooked = _keys_by_leg(evidence.booked), _keys_by_leg(evidence.unbooked)
    for run_id in evidence.states:
        done, undone = evidence.done.get(run_id, []), evidence.undone.get(run_id, [])
        made, taken_back = [*booked[run_id]], [*unbooked[run_id]]
        if not made[::-1] == done[::-1] == undone == taken_back:
            yield f"{run_id} booked {made} and unbooked {taken_back}, stored as {done} and {undone}"
        if any(len(keys) > 1 for keys in (*booked[run_id].values(), *unbooked[run_id].values())):
            yield f"{run_id} made one request under two keys"


def _keys_by_leg(requests):
    """By run id. The legs are in the order of their first requests."""
    keys = defaultdict(lambda: defaultdict(set))
    for item in sorted(requests, key=lambda item: item["at"]):
        keys[item["id"]][item["leg"]].add(item["key"])
    return keys


RULES = [unended_trips, wrongly_undone]


def cancels(evidence):
    """How many trips were cancelled at each point."""
    pairs = {(item["point"], item["id"]) for item in evidence.cancelled}
    return Counter(f"cancels at {point}" for point, _ in sorted(pairs))
