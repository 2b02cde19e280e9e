"""Workflows through the Python SDK, the command and the manual, on a real server."""

import os
import threading
from contextlib import contextmanager

import pytest

from dueline import Client, Task, Worker
from tests.cli.command import Cli
from tests.schedules.manual import python_examples, run_example
from tests.sdk.statuses import WAIT_S, outcomes
from tests.support.tools import eventually
from tests.workflows.moves import finish, store, suspend, take
from tests.workflows.sample_tasks import onboard, render, undo


@contextmanager
def working(worker):
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join(WAIT_S)


@pytest.mark.parametrize("processes", [False, True])
def test_workflows_run_to_their_end_on_a_worker_with_room_for_one(live_server, processes):
    worker = Worker(
        live_server.address, tasks=[onboard, render, undo], capacity=1, processes=processes
    )
    with Client(live_server.address) as client, working(worker):
        first = onboard.bind(user=7)
        run, last = client.enqueue_many([first, undo.bind().with_options(after=[first])])
        eventually(lambda: "`approved`" in client.explain(run_id=run.id)[0].message, WAIT_S)
        assert client.signal(run.id, "approved", {"by": 7})
        *result, pid = run.result(WAIT_S)
        assert (result, pid != os.getpid()) == ([2, {"by": 7}, [1, 2]], processes)
        assert set(outcomes(client.get_run(run.id))) == {"SUSPENDED", "SUCCEEDED"}
        assert last.result(WAIT_S) == [["step 'ship' failed: out of stock", [False]], [2]]


def test_the_examples_in_the_manual_run(live_server, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", live_server.address)
    page = run_example("\n".join(python_examples("workflows.md")))
    tasks = [each for each in page.values() if isinstance(each, Task)]
    with Client() as client, working(Worker(tasks=tasks)):
        assert client.enqueue(page["nightly"].bind(shards=3)).result(WAIT_S) == 30
        ended = [client.wait_for_run(page[name].id, WAIT_S) for name in ("total", "claim")]
        assert [run.run_info[-1].info for run in ended] == ["30", '"paid"']
        assert client.enqueue(page["deliver"].bind("unicorn")).result(WAIT_S) == "sorry sent to 7"


def test_the_tree_draws_a_run_with_its_steps_children_and_dependents(
    client_db, start_server, clock
):
    server = start_server(client_db, clock=clock)
    api, cli = server.api, Cli(server.address)
    top = api.enqueue()
    after = cli("enqueue", "next", "--after", top).strip()
    run = take(api)
    store(api, run, "create", '{"id": 7}')
    suspend(api, run, "CHILDREN", "render", children=[{"job_type": "page"}])
    finish(api, "page")
    [child] = api.all_runs(parent_run_id=top)
    assert cli("runs", "tree", top).splitlines() == [
        f"work {top}: pending",
        '|-- step create: succeeded, {"id": 7}',
        "|-- children render: waiting, 1 run",
        f"|-- child page {child.id}: succeeded",
        f"`-- then next {after}: pending",
    ]
    assert "more runs; --limit 0 draws all" in cli("runs", "tree", top, "--limit", 2)
    api.CancelRun(run_id=top)
    assert f"next {after}: cancelled (dependency)" in cli("runs", "tree", top)
    assert "takes no signal" in cli.refusal("runs", "signal", top, "go")
    assert "after[0]: 'x' is not a UUID" in cli.refusal("enqueue", "next", "--after", "x")
