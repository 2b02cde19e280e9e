"""`dueline runs signal`, `steps`, `dependencies` and `tree`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from dueline import NotFoundError
from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, Limit, Reason, argument, option

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.status_pb2 import JobStatus
    from dueline.v1.workflow_pb2 import Dependency, Step

RunId = Annotated[str, argument("RUN_ID", "The run's id.")]

# Deeper than any family by default. A longer chain of dependents would run off the screen.
_MAX_TREE_DEPTH = 20
_LARGEST_PAGE = 1_000


def signal(
    server: Server,
    run_id: RunId,
    name: Annotated[str, argument("NAME", "The name that the handler waits for.")],
    data: Annotated[
        str | None, argument("DATA", "JSON, null by default; - reads standard input.")
    ] = None,
    signal_id: Annotated[
        str | None, option("signal-id", "Your own id, which makes repeating this safe.", "TEXT")
    ] = None,
    number: Annotated[
        int | None, option("number", "Answer only the wait of this number in `runs steps`.", "N")
    ] = None,
    item: Annotated[
        str | None, option("item", "Answer only the wait of this item.", "TEXT")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Send a run a signal, for a wait now or later."""
    with server.connect() as client:
        is_new = client.signal_run(
            run_id,
            name,
            values.json_text("DATA", data),
            signal_id=signal_id,
            step_number=number,
            step_item=item,
            reason=reason,
        )
    if as_json:
        return output.say_json({"duplicate": not is_new})
    output.say(f"{run_id}: {'signalled' if is_new else 'has had a signal of this id already'}")


def repeat(
    server: Server,
    run_id: RunId,
    from_step: Annotated[
        str | None, option("from-step", "Keep the steps that were stored before this one.", "NAME")
    ] = None,
    from_item: Annotated[
        str | None, option("from-item", "Choose the call of that step with this item.", "TEXT")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make a new run like a finished one, and print its id."""
    with server.connect() as client:
        run = client.repeat_run(run_id, from_step=from_step, from_item=from_item, reason=reason)
    if as_json:
        return output.say_json(run)
    output.say(run.id)


def _name(step: "Step") -> str:
    if step.item:
        return f"{step.name} [{step.item}]"
    return step.name if step.number == 1 else f"{step.name} #{step.number}"


def _detail(step: "Step") -> str:
    kind, state = words.enum(step, "kind"), words.enum(step, "state")
    if kind == "children":
        return words.count(step.child_count, "run")
    if kind == "timer" or (kind in ("signal", "event", "any") and state != "succeeded"):
        return f"until {words.time(step, 'deadline_at')}"
    return (words.cause if state == "failed" else words.excerpt)(step.value_json)


_STEP_COLUMNS: "output.Columns[Step]" = {
    "NAME": _name,
    "KIND": lambda step: words.enum(step, "kind"),
    "STATE": lambda step: words.enum(step, "state"),
    "STORED": lambda step: words.time(step, "created_at"),
    "VALUE": _detail,
}
_DEPENDENCY_COLUMNS: "output.Columns[Dependency]" = {
    "ID": lambda each: each.run_id,
    "STATE": lambda each: words.enum(each, "state") if each.state else "",
    "INFO": lambda each: words.cause(each.info),
}


def steps(server: Server, run_id: RunId, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List a run's steps and waits, in the order stored."""
    with server.connect() as client:
        found = client.list_steps(run_id)
        output.say_list(found, _STEP_COLUMNS, "steps", as_json=as_json, limit=limit)


def dependencies(server: Server, run_id: RunId, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the runs that a run comes after, with their results."""
    with server.connect() as client:
        found = client.list_dependencies(run_id)
        output.say_list(found, _DEPENDENCY_COLUMNS, "dependencies", as_json=as_json, limit=limit)


@dataclass
class _Node:
    run: "JobStatus"
    steps: list["Step"] = field(default_factory=list)
    children: list["_Node"] = field(default_factory=list)
    dependents: list["_Node"] = field(default_factory=list)
    # Why what is below it is missing, in whole or in part.
    omitted: str = ""

    def as_json(self) -> dict[str, Any]:
        below = {
            name: [each.as_json() for each in getattr(self, name)]
            for name in ("children", "dependents")
        }
        return {"run": self.run, "steps": self.steps, **below, "omitted": self.omitted}


class _Tree:
    """Reads breadth first, so that a limit keeps the runs nearest to the top."""

    def __init__(self, client: "Client", top: "JobStatus", limit: int) -> None:
        self.top = _Node(top)
        self._client = client
        self._limit = limit or None
        self._seen = {top.id}
        level = [self.top]
        for depth in range(_MAX_TREE_DEPTH + 1):
            level = [new for node in level for new in self._expand(node, depth)]

    def _expand(self, node: _Node, depth: int) -> list[_Node]:
        run, client = node.run, self._client
        if run.step_count:
            try:
                found = client.list_steps(run.id, page_size=_LARGEST_PAGE)
                node.steps = list(islice(found, self._limit))
            except NotFoundError:  # It has just been pruned.
                return []
            if len(node.steps) < run.step_count:
                node.omitted = "more steps; --limit 0 draws all"
        for below, filters in (
            (node.children, {"parent_run_id": run.id}),
            (node.dependents, {"after_run_id": run.id}),
        ):
            below += reversed(list(self._unseen(node, depth, filters)))
        return node.children + node.dependents

    def _unseen(self, node: _Node, depth: int, filters: dict[str, Any]) -> Iterator[_Node]:
        for run in self._client.list_runs(omit_payload=True, **filters):
            if run.id in self._seen:
                continue
            if depth == _MAX_TREE_DEPTH:
                node.omitted = f"more runs; see `dueline runs tree {node.run.id}`"
                return
            if len(self._seen) == self._limit:
                node.omitted = "more runs; --limit 0 draws all"
                return
            self._seen.add(run.id)
            yield _Node(run)


def _lines(node: _Node, relation: str = "") -> list[str]:
    run = node.run
    state = words.enum(run, "state")
    if run.cancel_cause and (cause := words.enum(run, "cancel_cause")) != "requested":
        state += f" ({cause})"
    after = f", after {run.dependency_count:,} runs" if run.dependency_count > 1 else ""
    branches = [
        *([_step_line(step)] for step in node.steps),
        *(_lines(child, "child ") for child in node.children),
        *(_lines(dependent, "then ") for dependent in node.dependents),
        *([[f"... {node.omitted}"]] if node.omitted else []),
    ]
    return [f"{relation}{run.job_type} {run.id}: {state}{after}", *_indented(branches)]


def _step_line(step: "Step") -> str:
    kind = words.enum(step, "kind").replace("function", "step")
    return f"{kind} {_name(step)}: {words.enum(step, 'state')}, {_detail(step)}"


def _indented(branches: list[list[str]]) -> Iterable[str]:
    for number, (first, *rest) in enumerate(branches, start=1):
        is_last = number == len(branches)
        yield ("`-- " if is_last else "|-- ") + first
        yield from (("    " if is_last else "|   ") + line for line in rest)


def tree(
    server: Server,
    run_id: RunId,
    limit: Annotated[
        int, option("limit", "Most runs to draw, and steps of each; 0 for all.", "N", min=0)
    ] = 100,
    as_json: AsJson = False,
) -> None:
    """Draw a run with its steps, its children and the runs that come after it, each once."""
    with server.connect() as client, output.progress("Reading runs"):
        top = _Tree(client, client.get_run(run_id), limit).top
    if as_json:
        return output.say_json(top.as_json())
    for line in _lines(top):
        output.say(line)
