"""How waiting scales with the size of a graph, and what it costs runs that do not wait."""

import re
import statistics
import time
from collections.abc import Callable
from functools import partial

import dueline
from benchmarks import fixtures
from benchmarks.cases.drain import RATE, drain, drain_on, set_to_work
from benchmarks.contenders import CONTENDERS, DUELINES, POSTGRES
from benchmarks.databases import Database
from benchmarks.fixtures import DAY_US, SECOND_US, UNSERVED_TYPE
from benchmarks.lab import PATIENCE_S, Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.trial import new_trial
from dueline import Client, NewRun
from dueline.v1 import payload_pb2, status_pb2, workflow_pb2
from dueline.v1.service_pb2 import StartWaitRequest
from dueline.v1.worker_pb2 import RunResult, Worker

_SECONDS = "s"
_STATEMENTS = "statements a batch"
_SMALL, _LARGE = 1_000, 10_000
_ANY_UNFINISHED = """
    SELECT 1 FROM run_states WHERE finished_at IS NULL AND lease_token IS NULL
    UNION ALL SELECT 1 FROM run_states WHERE phase = 3 LIMIT 1
"""
_SLEEPING_RUNS = 1_000_000
_BATCHES, _RUNS_PER_BATCH = 50, 100
# No worker process takes it: the harness plays its handler.
_BY_HAND = Worker(job_types=[UNSERVED_TYPE], capacity=_RUNS_PER_BATCH)


def _noop(n: int, *after: NewRun) -> NewRun:
    return NewRun("noop", {"n": n}, after=after or None)


def _fan_in(client: Client, size: int) -> None:
    runs = [_noop(n) for n in range(size - 1)]
    client.enqueue_many([*runs, _noop(size, *runs)])[-1].result(PATIENCE_S)


def _fan_out(client: Client, size: int) -> None:
    first = _noop(0)
    client.enqueue_many([first, *(_noop(n, first) for n in range(1, size))])[-1].result(PATIENCE_S)


def _chain(client: Client, size: int) -> None:
    runs = [_noop(0)]
    for n in range(1, size):
        runs.append(_noop(n, runs[-1]))
    client.enqueue_many(runs)[-1].result(PATIENCE_S)


def _report(
    client: Client, outcome: status_pb2.Outcome.ValueType, *runs: payload_pb2.JobPayload
) -> None:
    client.report_result(
        [RunResult(run_id=run.id, lease_token=run.lease_token, outcome=outcome) for run in runs]
    )


def _suspend(client: Client, wait: StartWaitRequest) -> None:
    [run] = client.reserve_run(_BY_HAND)
    wait.run_id, wait.lease_token, wait.name = run.id, run.lease_token, "wait"
    client.start_wait(wait)
    _report(client, status_pb2.OUTCOME_SUSPENDED, run)


def _children(client: Client, size: int) -> None:
    client.enqueue(UNSERVED_TYPE, parent_limits={"max_children": size})
    children = (payload_pb2.NewRun(job_type="noop", data=f'{{"n":{n}}}') for n in range(size - 1))
    _suspend(client, StartWaitRequest(kind=workflow_pb2.STEP_KIND_CHILDREN, children=children))
    [parent] = client.reserve_run(_BY_HAND, wait_ms=60_000)
    results = client.list_dependencies(parent.id, step_name="wait", page_size=1_000)
    expect("results", sum(r.state == status_pb2.JOB_STATE_SUCCEEDED for r in results), size - 1)
    _report(client, status_pb2.OUTCOME_SUCCEEDED, parent)


_SHAPES = {"fan-in": _fan_in, "fan-out": _fan_out, "chain": _chain, "children": _children}


def graph(lab: Lab, contender: str, run: Callable[[Client, int], None], size: int) -> Figures:
    """From building the graph's runs until the last has succeeded.

    One worker of capacity 1,000 is connected already, and has done a small graph of the same shape.
    """
    size, warm_up = lab.scaled(size, least=3), 10
    with new_trial(lab, contender) as trial:
        set_to_work(trial.clients(1))
        with dueline.Client(trial.servers[0].address) as client:
            run(client, warm_up)
            trial.settle()
            began = time.time()
            run(client, size)
            ended = wait_until(lambda: not trial.database.execute(_ANY_UNFINISHED), "the results")
        expect("successes", trial.database.number(trial.ledger.count_succeeded), warm_up + size)
        return {_SECONDS: ended - began}


def _sleeping_database(lab: Lab, contender: str) -> Database:
    """Built once. The sleepers each wait for a signal, in the lane of the runs to be drained."""
    if kept := lab.kept.get(("sleeping", contender)):
        assert isinstance(kept, Database)
        return kept
    database = lab.enter_context(lab.database(CONTENDERS[contender].database))
    with new_trial(lab, contender, database) as trial, fixtures.briefly_serving(trial) as client:
        sleeper = client.enqueue(UNSERVED_TYPE).id
        kind = workflow_pb2.STEP_KIND_SIGNAL
        _suspend(client, StartWaitRequest(kind=kind, delay_ms=DAY_US // 1_000))
        model = client.enqueue("noop", {"n": 0}, delay_ms=DAY_US // 1_000).id
    lane_id = database.number("SELECT lane_id FROM run_states WHERE id = ?", model)
    changes = {"lane_id": str(lane_id), "run_at": f"run_at + n * {SECOND_US}"}
    fixtures.copy_run(database, sleeper, lab.scaled(_SLEEPING_RUNS), **changes)
    values = {name: f"steps.{name}" for name in database.columns("steps")}
    values |= {"run_seq": "run_states.seq", "deadline_at": "run_states.run_at"}
    database.execute(f"""
        INSERT INTO steps ({", ".join(values)}) SELECT {", ".join(values.values())}
        FROM steps CROSS JOIN run_states WHERE waits_on = 1 AND run_states.seq != steps.run_seq
    """)
    fixtures.age(database)
    lab.kept["sleeping", contender] = database
    return database


def drain_beside_sleepers(lab: Lab, contender: str) -> Figures:
    """The drain at capacity 1,000, with a new server on the database of sleeping runs."""
    return drain_on(lab, contender, _sleeping_database(lab, contender))


def statements(lab: Lab, contender: str) -> Figures:
    """What PostgreSQL logs while 100 plain runs are reserved and reported; the median of 50.

    The calls are unary, so that every batch is the same size. BEGIN, SET and COMMIT count too,
    and one message may hold several statements.
    """
    with new_trial(lab, contender) as trial:
        [(name,)] = trial.database.execute("SELECT current_database()")
        trial.database.execute(f"ALTER DATABASE {name} SET log_statement = 'all'")
        logged = []
        with dueline.Client(trial.start_server().address) as client:
            client.enqueue_many([NewRun(UNSERVED_TYPE) for _ in range(_BATCHES * _RUNS_PER_BATCH)])
            with (lab.cluster.folder / "log").open(errors="replace") as log:
                log.read()
                for _ in range(_BATCHES):
                    _report(client, status_pb2.OUTCOME_SUCCEEDED, *client.reserve_run(_BY_HAND))
                    logged.append(log.read())
        messages = [len(re.findall("LOG:  (?:execute|statement)", text)) for text in logged]
        counts = [count + text.count("; ") for count, text in zip(messages, logged, strict=True)]
        return {_STATEMENTS: statistics.median(counts), "messages": statistics.median(messages)}


def _variant(shape: str, size: int) -> str:
    return f"{shape} of {size:,}"


CASES = [
    Case(
        "graphs",
        "Fan-in, fan-out, a chain and a wait for children, of 1,000 runs and of 10,000",
        [
            Entry(
                contender,
                partial(graph, run=run, size=size),
                _variant(shape, size),
                once=shape == "chain",
            )
            for contender in DUELINES
            for shape, run in _SHAPES.items()
            for size in (_SMALL, _LARGE)
        ],
        [
            Target(
                label(contender, _variant(shape, _LARGE)),
                _SECONDS,
                [label(contender, _variant(shape, _SMALL))],
                at_most=12,
            )
            for contender in DUELINES
            for shape in _SHAPES
        ],
    ),
    Case(
        "drain-sleeping",
        "Drain beside a million runs that wait for a signal",
        [
            Entry(contender, measure, variant)
            for contender in DUELINES
            for variant, measure in (("empty", drain), ("sleeping", drain_beside_sleepers))
        ],
        [Target(label(c, "sleeping"), RATE, [label(c, "empty")], at_least=0.9) for c in DUELINES],
    ),
    Case(
        "drain-statements",
        "Statements to reserve and report a batch of plain runs",
        [Entry(POSTGRES, statements, once=True)],
    ),
]
