"""Judges the events of a chaos run. Each rule yields a line for each violation."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.workflows import EVENTS, LISTENING_JOBS

# An event this close to the start of its wait has raced it.
_RACE_S = 0.02


@dataclass
class Evidence:
    # The journals' events.
    published: list
    received: list
    wait_began: list
    # Read back, once all is quiet: each Event, each JobStatus of a listening job, and by job name
    # its skips.
    stored: list
    runs: list
    skips: dict

    @classmethod
    def of(cls, journaled, runs, client):
        names = ("event published", "event received", "event wait began")
        own_runs = [run for run in runs if run.job_name in LISTENING_JOBS]
        stored = list(client.list_events(page_size=1_000))
        skips = {name: list(client.list_skips(name)) for name in LISTENING_JOBS}
        return cls(*(journaled.get(name, []) for name in names), stored, own_runs, skips)


def lost_or_doubled_events(evidence):
    stored = Counter(
        (event.key, json.loads(event.data_json)["number"]) for event in evidence.stored
    )
    published = Counter({(item["id"], item["number"]) for item in evidence.published})
    for key, number in stored.keys() | published.keys():
        if (times := stored[key, number]) != published[key, number]:
            yield f"event {number} of {key} is stored {times} times"


def missed_or_reordered_events(evidence):
    """Each flow must have got its events once each, in the order published, on every try."""
    expected, received = defaultdict(set), defaultdict(set)
    for item in evidence.published:
        expected[item["id"]].add((item["number"], item["number"]))
    for item in evidence.received:
        received[item["id"]].add((item["wait"], item["number"]))
    for run_id in expected.keys() | received.keys():
        if received[run_id] != expected[run_id]:
            yield f"the waits of {run_id} got the events {sorted(received[run_id])}"


def doubled_or_missing_event_ticks(evidence):
    runs = defaultdict(list)
    for run in evidence.runs:
        data = json.loads(run.payload)
        runs[run.job_name, data["flow"], data["number"]].append(run.id)
    skipped = Counter()
    for event in evidence.stored:
        ticks = {tick.job_name: tick.run_id for tick in event.ticks}
        for job in LISTENING_JOBS:
            made = runs.pop((job, event.key, json.loads(event.data_json)["number"]), [])
            skipped[job] += not made
            if job not in ticks or made != ([ticks[job]] if ticks[job] else []):
                yield f"{job} has the runs {made} of {event.event_id} of {event.key}"
    for job, flow, number in runs:
        yield f"{job} has a run of event {number} of {flow}, which is not stored"
    for job, skips in evidence.skips.items():
        if (recorded := sum(skip.count for skip in skips)) != skipped[job]:
            yield f"{job} made no run of {skipped[job]} events, and recorded {recorded} skips"


RULES = [lost_or_doubled_events, missed_or_reordered_events, doubled_or_missing_event_ticks]


def timings(evidence):
    """How many events came before their wait began, raced it, found it waiting, and were late."""
    began = {(item["id"], item["wait"]): item["at"] for item in evidence.wait_began}
    timely = [item for item in evidence.published if item["number"] < EVENTS]
    leads = [began.get((item["id"], item["number"]), 0) - item["began_at"] for item in timely]
    return {
        "events before their wait": sum(lead >= _RACE_S for lead in leads),
        "events that raced their wait": sum(abs(lead) < _RACE_S for lead in leads),
        "events during their wait": sum(lead <= -_RACE_S for lead in leads),
        "events after a wait had timed out": len(evidence.published) - len(timely),
    }
