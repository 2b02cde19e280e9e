"""An interrupted handler does what it would have done in one go, or fails and names the call."""

import json
from collections import Counter

import pytest

from dueline import JobState, Worker, task
from tests.sdk.statuses import WAIT_S
from tests.workflows.generated import AMBIGUOUS, EXACT, World, blocks_for, perform

KINDS = len(EXACT + AMBIGUOUS)
worlds = {}


@task
async def generated(ctx, seed: int, interrupt_at: int | None):
    return await perform(ctx, worlds.setdefault(ctx.run_id, World(seed, interrupt_at)))


@task
async def greet(ctx, user: str) -> str:
    return f"hello {user}"


def what_it_did(api, handle):
    children = api.all_runs(parent_run_id=handle.id)
    added = Counter((run.job_type, json.loads(run.payload)["user"]) for run in children)
    return Counter(worlds[handle.id].effects.values()), added, handle.result()


def check(server, client, seed):
    whole = client.enqueue(generated.bind(seed, None))
    whole.wait(WAIT_S)
    expected = what_it_did(server.api, whole)
    assert set(expected[0].values()) | set(expected[1].values()) == {1}

    points = range(1, worlds[whole.id].points + 1)
    for point, handle in enumerate(client.enqueue_many(generated.bind(seed, n) for n in points), 1):
        status, first_block = handle.wait(WAIT_S), blocks_for(seed)[0]
        case = f"{blocks_for(seed)}, interrupted at point {point}: {status.run_info[-1].info}"
        if status.state == JobState.JOB_STATE_FAILED:
            assert first_block in AMBIGUOUS, case
            assert f"'{first_block} 0' cannot be matched" in status.run_info[-1].info, case
        else:
            assert what_it_did(server.api, handle) == expected, case


SEEDS = [range(first, first + 4) for first in range(0, KINDS, 4)]


@pytest.mark.parametrize("seeds", SEEDS)
def test_generated_handlers_obey_the_law_wherever_they_are_interrupted(
    live_server, client, start, seeds
):
    start(Worker(live_server.address, tasks=[generated, greet], capacity=50, grace=0))
    for seed in seeds:
        check(live_server, client, seed)
