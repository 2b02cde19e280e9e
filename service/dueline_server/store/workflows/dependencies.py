"""The links from a run to those that it waits for: its `after`, and the children of its waits.

A link holds a copy of how its dependency ended, so that an index can tell whether any is left.
The copy is only ever refreshed from the dependency itself, and under the waiting run's lock.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.waits import AFTER
from dueline_server.store.db.statement import (
    Param,
    Row,
    Statement,
    columns_of,
    in_list,
    rows_of,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
    seq_of,
)
from dueline_server.store.tables import dependencies, run_states

# `ended_as` while the dependency has not finished.
UNFINISHED = 0

_link, _run = dependencies.c, run_states.c
# The condition of the index that both of the following use.
_is_unmet = _link.ended_as != Phase.SUCCEEDED.value
IS_UNFINISHED = sa.and_(_is_unmet, _link.ended_as == UNFINISHED)
IS_UNSUCCESSFUL = sa.and_(_is_unmet, _link.ended_as > Phase.SUCCEEDED.value)


class NewLink(NamedTuple):
    run_seq: int
    step: int
    dependency_seq: int
    dependency_id: str
    ended_as: int


class Dependent(NamedTuple):
    """A link to a dependency, with the run that waits at its other end."""

    dependency_seq: int
    seq: int
    run_seq: int


class Link(NamedTuple):
    """A link from a waiting run, with how its dependency has ended."""

    seq: int
    dependency_seq: int
    dependency_id: str
    ended_as: int
    # Its wait has failed, so `ended_as` no longer follows the dependency.
    is_fixed: int


class Unmet(NamedTuple):
    """A dependency that has not succeeded."""

    link_seq: int
    id: str
    is_fixed: int
    cancel_cause: int | None
    # The dependency has finished, but the link does not say so: see `hold_open`.
    is_held_open: bool | None


def _of_dependency(value: Any) -> sa.ScalarSelect[Any]:
    query = sa.select(value).where(_run.seq == _link.dependency_seq)
    return query.correlate(dependencies).scalar_subquery()


_ended_as_now = sa.func.coalesce(
    _of_dependency(sa.case((NOT_FINISHED, UNFINISHED), else_=_run.phase)), _link.ended_as
)
# To the runs that come after it, a run that succeeded in spite of a cancel was cancelled.
_was_cancelled = _of_dependency(sa.case((~NOT_FINISHED, _run.cancel_cause))).is_not(None)
_ended_as_told = sa.case(
    ((_link.step == AFTER) & _was_cancelled, sa.literal(Phase.CANCELLED.value)), else_=_ended_as_now
)
_new = rows_of(dependencies, NewLink._fields)
_INSERT: Statement[Row] = Statement(
    dependencies.insert().from_select(NewLink._fields, sa.select(_new), include_defaults=False),
    rows=_new,
)
_dependents = (
    sa.select(*columns_of(Dependent, dependencies))
    .order_by(_link.dependency_seq, _link.seq)
    .limit(Param("most"))
)
_DEPENDENTS = Statement(_dependents.where(in_list(_link.dependency_seq, "seqs")), returns=Dependent)
_of, _after = Param("dependency_seq"), Param("after")
_MORE_DEPENDENTS = Statement(
    sqlite=_dependents.where(_link.dependency_seq == _of, _link.seq > _after),
    # Given an equality, PostgreSQL may walk the primary key in the hope of meeting the run.
    postgresql=_dependents.where(
        sa.tuple_(_link.dependency_seq, _link.seq) > sa.tuple_(_of, _after),
        _link.dependency_seq <= _of,
    ),
    returns=Dependent,
)
_refresh = dependencies.update().values(ended_as=_ended_as_now)
_tell = dependencies.update().values(ended_as=_ended_as_told)
_REFRESH: Statement[Row] = Statement(_tell.where(in_list(_link.seq, "seqs"), _link.is_fixed == 0))
_failures = sa.and_(in_list(_link.run_seq, "run_seqs"), _link.step == AFTER, IS_UNSUCCESSFUL)
_REFRESH_FAILURES: Statement[Row] = Statement(_tell.where(_failures))
_ACCEPT_SUCCESSES: Statement[Row] = Statement(_refresh.where(_failures))
_of_wait = sa.and_(_link.run_seq == Param("run_seq"), _link.step == Param("step"))
_FIX: Statement[Row] = Statement(
    dependencies.update().where(_of_wait, IS_UNSUCCESSFUL).values(is_fixed=1)
)
_among_seqs = in_list(_link.seq, "seqs")
_REOPEN: Statement[Row] = Statement(_refresh.where(_among_seqs).values(is_fixed=0))
_HOLD_OPEN: Statement[Row] = Statement(
    dependencies.update()
    .where(_among_seqs, _link.ended_as + 0 != UNFINISHED)
    .values(ended_as=UNFINISHED)
)
_RESTORE: Statement[Row] = Statement(_refresh.where(_among_seqs))
_links = sa.select(*columns_of(Link, dependencies))
_cause = _of_dependency(_run.cancel_cause)
_is_held_open = (_link.ended_as == UNFINISHED) & _of_dependency(~NOT_FINISHED)
_UNMET = Statement(
    sa.select(_link.seq, _link.dependency_id, _link.is_fixed, _cause, _is_held_open).where(
        _of_wait, _is_unmet
    ),
    returns=Unmet,
)
_IDS = {
    finished: Statement[tuple[int, str]](
        sa.select(_link.seq, _link.dependency_id).where(_of_wait, condition)
    )
    for finished, condition in ((False, IS_UNFINISHED), (True, IS_UNSUCCESSFUL))
}
_lengths = [sa.func.coalesce(sa.func.length(blob), 0) for blob in _run["spec", "tries", "info"]]
_PAGE: Statement[Row] = Statement(
    _links.add_columns(sa.func.coalesce(_of_dependency(sum(_lengths[1:], _lengths[0])), 0))
    .where(_of_wait, _link.seq > Param("after"))
    .order_by(_link.run_seq, _link.step, _link.seq)
    .limit(Param("most"))
)


def insert(tx: Transaction, links: Sequence[NewLink]) -> None:
    tx.send(_INSERT, links)


def dependents_of(tx: Transaction, seqs: Collection[int], most: int) -> list[Dependent]:
    """The first links to these runs, sorted."""
    return tx.run(_DEPENDENTS, seqs=seqs, most=most)


def more_dependents_of(tx: Transaction, seq: int, after: int, most: int) -> list[Dependent]:
    return tx.run(_MORE_DEPENDENTS, dependency_seq=seq, after=after, most=most)


def refresh(tx: Transaction, link_seqs: Collection[int]) -> None:
    tx.send(_REFRESH, seqs=link_seqs)


def refresh_failures(tx: Transaction, run_seqs: Collection[int]) -> None:
    """Reads again how the unsuccessful dependencies in these runs' `after` stand."""
    if run_seqs:
        tx.send(_REFRESH_FAILURES, run_seqs=run_seqs)


def accept_successes(tx: Transaction, run_seqs: Collection[int]) -> None:
    """As `refresh_failures`, but a dependency that succeeded in spite of a cancel counts as met."""
    if run_seqs:
        tx.send(_ACCEPT_SUCCESSES, run_seqs=run_seqs)


def fix(tx: Transaction, run: Run, step: int) -> None:
    tx.send(_FIX, run_seq=run.seq, step=step)


def reopen(tx: Transaction, link_seqs: Collection[int]) -> None:
    """Makes links of a failed wait follow their children again."""
    tx.send(_REOPEN, seqs=link_seqs)


def hold_open(tx: Transaction, link_seqs: Collection[int]) -> None:
    """Makes children count as unfinished, because they are about to be revived."""
    tx.send(_HOLD_OPEN, seqs=link_seqs)


def restore(tx: Transaction, link_seqs: Collection[int]) -> None:
    """Undoes `hold_open`."""
    tx.send(_RESTORE, seqs=link_seqs)


def unmet(tx: Transaction, run: Run, step: int) -> list[Unmet]:
    return tx.run(_UNMET, run_seq=run.seq, step=step)


def unmet_ids(tx: Transaction, run: Run, step: int, *, finished: bool) -> list[str]:
    """Returns the ids of the unfinished or of the unsuccessful dependencies, in their order."""
    return [run_id for _, run_id in sorted(tx.run(_IDS[finished], run_seq=run.seq, step=step))]


def page(tx: Transaction, run: Run, step: int, after: int, most: int) -> list[tuple[Link, int]]:
    """The next links, each with the bytes that it takes to load its dependency."""
    found = tx.run(_PAGE, run_seq=run.seq, step=step, after=after, most=most)
    return [(Link(*fields), size) for *fields, size in found]


def dependents_query(run_id: str) -> sa.Select[Any]:
    """The seqs of the runs whose `after` names this one."""
    return sa.select(_link.run_seq).where(
        _link.dependency_seq == seq_of(run_id), _link.step == AFTER
    )
