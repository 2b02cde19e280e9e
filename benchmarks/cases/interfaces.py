"""The same work through each interface, with small and large data, at two sizes.

Data is a list of records of 100 bytes each. A worker returns the data as its result, and each step
of a workflow returns it too. Sixteen calls or handlers run at once, and all else is the default.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import dueline
from benchmarks.contenders import DUELINES, POSTGRES
from benchmarks.lab import Lab, TrialFailed, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.processes import ROOT, Client, Process, free_addresses, output_of
from benchmarks.trial import Trial, new_trial

_PEAK = "server MiB peak"
_MOST_MIB = 200
_AT_ONCE = 16
_RECORDS_IN = {"100 B": 1, "100 KB": 1_000}
_GROWTH = 4
_COUNT_EVERY_S = 0.01
_PATIENCE_S = 120
_PACKAGE = "benchmarks.clients.interfaces"

Data = dict[str, Any]


class Way(NamedTuple):
    name: str
    # Words in braces are replaced; see `_command`.
    command: str
    # The smaller of the two amounts of work, with 100 B and with 100 KB.
    counts: tuple[int, int]
    contenders: Sequence[str] = DUELINES


_PRODUCE = f"{{python}} -m {_PACKAGE}.producers"
_WORK_COMMAND = "{python} -m dueline_cli work --address {grpc}"
_WORK = f"{_WORK_COMMAND} --capacity {_AT_ONCE}"
_IN_PROCESSES = f"{_WORK_COMMAND} --capacity 2 --processes {_PACKAGE}.plain_tasks"
_TASKS = f"{_WORK} {_PACKAGE}"
_GO_WORKER, _NODE_WORKER = "{go} work {grpc}", "{node} work {grpc}"

_PRODUCERS = [
    Way("Python, plain", f"{_PRODUCE} plain {{grpc}}", (1_100, 60)),
    Way("Python, async", f"{_PRODUCE} async {{grpc}}", (1_100, 60)),
    Way("Python, one batch", f"{_PRODUCE} batch {{grpc}}", (4_300, 60)),
    Way("Go", "{go} enqueue {grpc}", (1_100, 110)),
    Way("TypeScript", "{node} enqueue {grpc}", (1_100, 110)),
    Way("Django", f"{{django}} -m {_PACKAGE}.django_site enqueue {{grpc}}", (600, 40)),
    Way("HTTP", f"{_PRODUCE} http {{http}}", (400, 110)),
    Way("SQL", f"{_PRODUCE} sql {{database}}", (1_100, 110), [POSTGRES]),
    Way("CLI", f"{_PRODUCE} cli {{grpc}}", (1, 1)),
]
_WORKERS = [
    Way("Python, plain", f"{_TASKS}.plain_tasks", (1_700, 40)),
    Way("Python, async", f"{_TASKS}.async_tasks", (1_700, 40)),
    Way("Python, 2 processes", _IN_PROCESSES, (700, 40)),
    Way("Go", _GO_WORKER, (1_700, 110)),
    Way("TypeScript", _NODE_WORKER, (1_700, 110)),
    Way("Django", f"{{django}} -m {_PACKAGE}.django_site work {{grpc}}", (700, 40)),
    Way("HTTP", f"{{python}} -m {_PACKAGE}.over_http work {{http}}", (170, 60)),
    Way("--exec", f"{_WORK} --type echo --exec cat", (70, 40)),
    Way("--post", f"{_WORK} --type echo --post {{receiver}}", (400, 110)),
]
_SDKS = {
    "Python, plain": f"{_TASKS}.plain_tasks",
    "Python, async": f"{_TASKS}.async_tasks",
    "Go": _GO_WORKER,
    "TypeScript": _NODE_WORKER,
}
# Every worker serves this type, but for Django's, which names a task by its path.
_ECHO = {"Django": f"{_PACKAGE}.django_site.tasks.echo"}


def _go_program(lab: Lab) -> list[str]:
    path = lab.folder / "go-interfaces"
    if not path.exists():
        build = "build", "-buildvcs=false", "-o", str(path), "./interfaces"
        output_of("go", *build, cwd=ROOT / "benchmarks/go")
    return [str(path)]


def _node_program() -> list[str]:
    output_of("make", "-C", "clients/typescript", "build")
    return ["node", "benchmarks/node/interfaces.mjs"]


def _python_with_django() -> list[str]:
    """Django needs a newer Python, so this is the environment of `make test-versions`."""
    python = ROOT / ".tools/newest/bin/python"
    if not python.exists():
        raise TrialFailed("Django is not installed; run `make test-versions` first")
    return [str(python)]


def _receiver(stack: ExitStack) -> list[str]:
    (address,) = free_addresses(1)
    command = [sys.executable, "-m", f"{_PACKAGE}.over_http", "receive", address]
    receiver = Client("the receiver", command)
    stack.callback(receiver.kill)
    receiver.answer()
    return [f"http://{address}/"]


def _command(way: Way, trial: Trial, stack: ExitStack) -> list[str]:
    server = trial.servers[0]
    words: dict[str, Callable[[], list[str]]] = {
        "{python}": lambda: [sys.executable],
        "{django}": _python_with_django,
        "{go}": partial(_go_program, trial.lab),
        "{node}": _node_program,
        "{grpc}": lambda: [server.address],
        "{http}": lambda: [server.http],
        "{database}": lambda: [trial.database.target],
        "{receiver}": partial(_receiver, stack),
    }
    replaced = (words[word]() if word in words else [word] for word in way.command.split())
    return [word for each in replaced for word in each]


@contextmanager
def _started(lab: Lab, contender: str, way: Way) -> Iterator[tuple[Trial, Client]]:
    with new_trial(lab, contender) as trial, ExitStack() as stack:
        trial.start_server(flags=["--http-api"] if "{http}" in way.command else [])
        # Some workers log every run.
        log = lab.folder / "interface.log"
        stderr = stack.enter_context(log.open("wb"))
        program = Client(way.name, _command(way, trial, stack), stderr)
        stack.callback(program.kill_group)
        try:
            yield trial, program
        except TrialFailed as failure:
            raise TrialFailed(f"{failure}; its log ends: {log.read_text()[-500:]}") from None


def _data(records: int) -> Data:
    record = {"name": "Ada Lovelace", "city": "London", "total": 12.5, "paid": True}
    return {"records": [{"id": n, **record, "tags": ["new", "gift"]} for n in range(records)]}


def _until_counted(trial: Trial, query: str, more: int, begin: Callable[[], object]) -> float:
    """The seconds from `begin` until the harness sees the count grow by `more`."""
    count = partial(trial.database.number, query)
    wanted, began = count() + more, time.time()
    begin()
    ended = wait_until(lambda: count() >= wanted, "the runs", _COUNT_EVERY_S, _PATIENCE_S)
    expect("runs", count(), wanted)
    return ended - began


def _cells(
    trial: Trial, way: Way, program: Process, timed: Callable[[int, Data], tuple[int, float]]
) -> Figures:
    """`timed` does an amount of work, and returns how many things it did in how many seconds.

    A first call is off the clock, since it waits for the program's start. CPU is for the larger
    amount, and includes the set-up that is off the clock.
    """
    timed(1, _data(1))
    figures: Figures = {}
    for (size, records), count in zip(_RECORDS_IN.items(), way.counts, strict=True):
        for times in (1, _GROWTH):
            meter = trial.cpu_meter([program])
            done, seconds = timed(trial.lab.scaled(count) * times, _data(records))
            figures[f"/s, {size}" + (f", {times} times as many" if times > 1 else "")] = (
                done / seconds
            )
        cpu = meter.seconds()
        figures |= {f"{name} µs, {size}": cpu[name] * 1e6 / done for name in ("server", "client")}
    return figures | {_PEAK: trial.servers[0].peak_rss_mib()}


def produce(lab: Lab, contender: str, way: Way) -> Figures:
    """From the order to enqueue until the last run is on its queue. No worker runs."""
    with _started(lab, contender, way) as (trial, producer):

        def timed(runs: int, data: Data) -> tuple[int, float]:
            order = partial(producer.ask, "enqueue", runs=runs, data=data, at_once=_AT_ONCE)
            return runs, _until_counted(trial, trial.ledger.count_waiting, runs, order)

        return _cells(trial, way, producer, timed)


def _drained(trial: Trial, job_type: str, data: Data, runs: int) -> float:
    """The seconds from resuming a paused queue until its last result is committed."""
    run: dueline.NewRun = dueline.NewRun(job_type, json.dumps(data, separators=(",", ":")))
    with dueline.Client(trial.servers[0].address) as client:
        client.update_queue("default", paused=True)
        client.enqueue_many([run] * runs)
        resume = partial(client.update_queue, "default", paused=False)
        return _until_counted(trial, trial.ledger.count_succeeded, runs, resume)


def work(lab: Lab, contender: str, way: Way) -> Figures:
    """A backlog of runs whose handler returns its data; see `_drained`."""
    with _started(lab, contender, way) as (trial, worker):

        def timed(runs: int, data: Data) -> tuple[int, float]:
            job_type = _ECHO.get(way.name, "echo")
            given = {"kwargs": data} if way.name in _ECHO else data
            return runs, _drained(trial, job_type, given, runs)

        return _cells(trial, way, worker, timed)


def take_steps(lab: Lab, contender: str, way: Way, workflows: int, waits: bool) -> Figures:
    """The amount of work is the steps of each workflow. With `waits`, 1 ms follows each step."""
    with _started(lab, contender, way) as (trial, worker):

        def timed(steps: int, data: Data) -> tuple[int, float]:
            given = data | {"steps": steps, "waits": waits}
            return workflows * steps, _drained(trial, "workflow", given, workflows)

        return _cells(trial, way, worker, timed)


def _case(name: str, title: str, measure: Callable[..., Figures], ways: Sequence[Way]) -> Case:
    entries = [
        Entry(contender, partial(measure, way=way), way.name)
        for contender in DUELINES
        for way in ways
        if contender in way.contenders
    ]
    targets = [Target(entry.label, _PEAK, at_most=_MOST_MIB) for entry in entries]
    return Case(f"interfaces-{name}", title, entries, targets, by_default=False)


CASES = [
    _case("producers", "Runs into the server, through each producer", produce, _PRODUCERS),
    _case("workers", "Runs through each kind of worker", work, _WORKERS),
    _case(
        "steps",
        "Steps of 16 workflows, in each SDK",
        partial(take_steps, workflows=_AT_ONCE, waits=False),
        [Way(name, command, (70, 3)) for name, command in _SDKS.items()],
    ),
    _case(
        "waits",
        "Rounds of a step and a wait, in each SDK",
        partial(take_steps, workflows=1, waits=True),
        [Way(name, command, (45, 6)) for name, command in _SDKS.items()],
    ),
]
