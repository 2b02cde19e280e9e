"""Stores the items of Enqueue calls, in three stages.

1. Read, as sets, what the items name: quotas, parents, keys, ids and dependencies.
2. Decide each item in memory, in order, since it may repeat or depend on an earlier one.
3. Store the new runs as a set.

A call that names nothing has nothing to read or decide. Its ids are left to their unique index,
and if one is taken the group is tried again with `tx.cautious`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from dueline_server.domain import waits
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import EnqueueBatch, check_room_for_child, child_params, located
from dueline_server.domain.errors import AlreadyExists, NotFound, Refusal
from dueline_server.domain.runs import InsertParams, RunScope, WaitReason
from dueline_server.engine import transitions
from dueline_server.engine.commands.after import Dependencies
from dueline_server.engine.coordination import revival, waiting
from dueline_server.engine.coordination.debouncing import Debouncer
from dueline_server.engine.coordination.quotas import QuotaRoom
from dueline_server.engine.journal import Journal
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import insert, rows


@dataclass(slots=True)
class Admitted:
    """The items of a call that were not simply stored, by their position in the request."""

    duplicates: dict[int, str] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)


def admit(tx: Transaction, calls: Sequence[EnqueueBatch]) -> list[Admitted | Refusal]:
    answers: list[Admitted | Refusal] = [Admitted() for _ in calls]
    undecided = {at: call for at, call in enumerate(calls) if tx.cautious or _names_any(call)}
    # These are stored apart, since runs that are all alike take a cheaper statement.
    decided = [call for at, call in enumerate(calls) if at not in undecided]
    ids = list(chain.from_iterable(call.ids for call in decided))
    datas = list(chain.from_iterable(call.datas for call in decided))
    transitions.add(tx, ids, datas, list(chain.from_iterable(call.params for call in decided)))
    if undecided:
        admission = _Admission(tx, undecided)
        for at in undecided:
            answers[at] = admission.decide(at)
        admission.store()
    return answers


def _names_any(call: EnqueueBatch) -> bool:
    # The runs of a batch mostly share one object.
    distinct = (each for each, _ in groupby(call.params))
    return bool(call.after or call.principal.quota) or any(
        each.unique_key or each.parent_id or each.debounce for each in distinct
    )


class _Admission:
    def __init__(self, tx: Transaction, calls: Mapping[int, EnqueueBatch]) -> None:
        """Takes the locks, and reads all that `decide` needs."""
        self._tx, self._calls, self._journal = tx, calls, Journal()
        batches = calls.values()
        self._room = QuotaRoom(tx, ((call.principal, len(call.ids)) for call in batches))

        parent_ids = {each.parent_id for call in batches for each in call.params if each.parent_id}
        # A cancel of the parent takes this lock too, and so either sees the child or refuses it.
        rows.send_lock(tx, parent_ids)
        self._parents = rows.load(tx, parent_ids)
        self._params = {at: list(self._with_parents(call)) for at, call in calls.items()}
        valid = [p for each in self._params.values() for p in each if isinstance(p, InsertParams)]

        items = [item for call in batches for item in zip(call.ids, call.params, strict=True)]
        debounce_keys = {each.debounce.key for each in valid if each.debounce}
        debounced_ids = [run_id for run_id, each in items if each.debounce]
        self._debouncer = Debouncer(tx, self._journal, debounce_keys, debounced_ids)

        unique_keys = {each.unique_key for each in valid if each.unique_key}
        self._key_holders = dict(rows.send_key_holders(tx, unique_keys).rows)
        originals = [*self._key_holders.values(), *self._debouncer.stored_run_ids]
        self._stored = rows.scopes(tx, [run_id for run_id, _ in items] + originals)
        self._dependencies = Dependencies(tx, batches, originals)

        self._new_runs: dict[str, tuple[bytes, InsertParams]] = {}
        self._after: dict[str, list[str]] = {}
        # By the id of each parent that gains a child, how many it then has.
        self._children: dict[str, int] = {}
        # By the id of a stored run, the parent that has just enqueued it again.
        self._repeated_children: dict[str, str] = {}

    def _with_parents(self, call: EnqueueBatch) -> Iterator[InsertParams | Refusal]:
        """Each item's params, with what a child inherits."""
        for position, each in zip(call.positions, call.params, strict=True):
            parent = self._parents.get(each.parent_id or "")
            if each.parent_id is None:
                yield each
            elif not parent or not call.principal.sees(parent.lane.queue, parent.run.tenant_id):
                yield NotFound(f"parent.run_id: there is no run {each.parent_id}")
            else:
                item = call.children[position]
                try:
                    yield child_params(item, call.principal, parent.run, parent.lane.queue)
                except Refusal as refusal:
                    yield refusal

    def decide(self, at: int) -> Admitted | Refusal:
        """Decides one call. If it is refused as a whole, none of its items leaves a trace."""
        call, answer, runs_before = self._calls[at], Admitted(), len(self._new_runs)
        principal = call.principal
        # By the id of an item that was a duplicate, the run that it stands for in a later `after`.
        originals: dict[str, str] = {}
        items = zip(call.positions, call.ids, call.datas, self._params[at], strict=True)
        for position, run_id, data, params in items:
            try:
                if original := self._original_of(principal, run_id, data, params):
                    answer.duplicates[position] = originals[run_id] = original
                    continue
                if isinstance(params, Refusal):
                    raise params
                self._room.check(principal, len(self._new_runs) - runs_before + 1)
                if after := call.after.get(position):
                    added = self._new_runs
                    after = self._dependencies.resolve(principal, params, after, originals, added)
                self._add(run_id, data, params, after)
            except Refusal as refusal:
                if not call.independent:
                    self._journal.take_back()
                    return located(refusal, position, call.listed_in)
                answer.refusals[position] = located(refusal, position)
        self._journal.keep()
        self._room.take(principal, len(self._new_runs) - runs_before)
        return answer

    def _original_of(
        self, principal: Principal, run_id: str, data: bytes, params: InsertParams | Refusal
    ) -> str | None:
        """The run that has the item's id, absorbs it as a debounce, or holds its unique key."""
        named = self._debouncer.run_named(run_id)
        if scope := self._scope_of(named):
            # Calling it a duplicate would lose the caller's run without a word.
            if not principal.sees(*scope):
                raise AlreadyExists(f"id: {run_id} is taken")
            parent_id = params.parent_id if isinstance(params, InsertParams) else None
            if parent_id and not self._parents[parent_id].run.cancel_requested:
                self._journal.put(self._repeated_children, named, parent_id)
            return named
        if isinstance(params, Refusal):
            return None
        if params.debounce:
            return self._debouncer.absorb(params.debounce.key, run_id, data, params)
        holder = self._key_holders.get(params.unique_key or "")
        if holder and (scope := self._scope_of(holder)) and not principal.sees(*scope):
            raise AlreadyExists("unique_key: is held by a run on another queue")
        return holder

    def _scope_of(self, run_id: str) -> RunScope | None:
        if run_id in self._new_runs:
            _, params = self._new_runs[run_id]
            return RunScope(params.lane.queue, params.tenant_id)
        return self._stored.get(run_id)

    def _add(self, run_id: str, data: bytes, params: InsertParams, after: list[str] | None) -> None:
        """Notes a new run and what it takes. It refuses a child before it has noted anything."""
        put = self._journal.put
        if params.parent_id is not None:
            parent = self._parents[params.parent_id].run
            children = self._children.get(parent.id, parent.children)
            check_room_for_child(parent, children)
            put(self._children, parent.id, children + 1)
        if params.unique_key:
            put(self._key_holders, params.unique_key, run_id)
        if params.debounce:
            params = self._debouncer.begin_run(params.debounce.key, run_id, params)
        if after:
            put(self._after, run_id, after)
            # Its start deadline is set when it is released.
            params = params._replace(
                dependency_count=len(after), wait_reason=WaitReason.DEPENDENCIES, start_within_ms=0
            )
        put(self._new_runs, run_id, (data, params))

    def store(self) -> None:
        tx, new = self._tx, self._new_runs
        self._debouncer.store(new)
        datas, params = [data for data, _ in new.values()], [each for _, each in new.values()]
        transitions.add(tx, list(new), datas, params)
        insert.count_children(tx, self._children)
        if self._after:
            waiting.link(tx, self._after, waits.AFTER)
        revival.revive_children(tx, self._repeated_children)
