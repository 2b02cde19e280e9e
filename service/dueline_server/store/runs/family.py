"""Finds the runs that a cancel would reach: those below a run, and those that come after."""

import itertools
import math
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.spec import Spec
from dueline_server.domain.waits import AFTER
from dueline_server.store.db.statement import Param, Statement, columns_of, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.runs.finish import Cancellable
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
)
from dueline_server.store.tables import dependencies, run_states

_PARENTS_PER_STEP = 100
_RUNS_PER_STEP = 2_000
_MOST_LINKS_PER_STEP = 20_000
# These steps are taken whatever the time, so that a small family is counted whole on any machine.
_LEAST_STEPS = 4

_link, _run = dependencies.c, run_states.c
_spec_if_waiting = sa.select(sa.case((_run.phase == Phase.WAITING, _run.spec))).where(
    _run.seq == _link.run_seq
)
_DEPENDENTS: Statement[tuple[int, bytes | None]] = Statement(
    sa.select(_link.run_seq, _spec_if_waiting.scalar_subquery())
    .where(in_list(_link.dependency_seq, "seqs"), _link.step == AFTER)
    .limit(Param("most"))
)
_UNFINISHED = Statement(
    sa.select(*columns_of(Cancellable, run_states)).where(in_list(_run.seq, "seqs"), NOT_FINISHED),
    returns=Cancellable,
)


class Reach(NamedTuple):
    """The unfinished runs that a cancel reaches, by seq. Those that it names are among them."""

    seqs: set[int]
    running: set[int]
    # The search was cut short, so there may be more.
    is_partial: bool


class _Parent(NamedTuple):
    id: str
    # Its children up to this one have been counted.
    after_seq: int


def unfinished(tx: Transaction, seqs: Collection[int]) -> list[Cancellable]:
    return tx.run(_UNFINISHED, seqs=seqs)


def reach_of_cancel(
    tx: Transaction, runs: Sequence[Run | Cancellable], most_s: float, most_runs: float = math.inf
) -> Reach:
    """Stops after about `most_s` seconds, or once it has found more than `most_runs`."""
    deadline = time.monotonic() + most_s
    parents = deque(_Parent(run.id, run.seq) for run in runs if run.children)
    reached = {run.seq for run in runs if run.phase <= Phase.RUNNING}
    running = {run.seq for run in runs if run.phase == Phase.RUNNING}
    # The runs whose dependents have yet to be read.
    ending = [run.seq for run in runs if run.awaited and run.seq in reached]
    is_partial = False
    for taken in itertools.count():
        is_late = taken >= _LEAST_STEPS and time.monotonic() >= deadline
        if not (parents or ending) or is_late or len(reached) > most_runs:
            break
        children = list(_next_children(tx, parents))
        running.update(child.seq for child in children if child.phase == Phase.RUNNING)
        step, ending = ending[:_RUNS_PER_STEP], ending[_RUNS_PER_STEP:]
        links = tx.run(_DEPENDENTS, seqs=step, most=_MOST_LINKS_PER_STEP) if step else []
        is_partial |= len(links) == _MOST_LINKS_PER_STEP
        found = {child.seq for child in children}.union(_giving_up(links))
        ending += found - reached
        reached |= found
    return Reach(reached, running, is_partial or bool(parents or ending))


def _next_children(tx: Transaction, parents: deque[_Parent]) -> Iterator[rows.Relative]:
    """Yields some unfinished children. Puts back the parents that are left to read."""
    step = [parents.popleft() for _ in range(min(len(parents), _PARENTS_PER_STEP))]
    most = _RUNS_PER_STEP // max(len(step), 1)
    replies = [rows.send_children(tx, *parent, most) for parent in step]
    for parent, reply in zip(step, replies, strict=True):
        children = reply.rows
        if len(children) == most:
            parents.appendleft(parent._replace(after_seq=children[-1].seq))
        # A cancel passes over a debounced child, which other callers may have asked for too.
        children = [child for child in children if not child.debounce_key]
        parents += (_Parent(child.id, child.seq) for child in children if child.children)
        yield from (child for child in children if child.phase <= Phase.RUNNING)


def _giving_up(links: Sequence[tuple[int, bytes | None]]) -> Iterator[int]:
    """Yields the dependents that would be cancelled too. Only a waiting one has its spec here."""
    return (seq for seq, spec in links if spec and not Spec.decode(spec).runs_after_failure)
