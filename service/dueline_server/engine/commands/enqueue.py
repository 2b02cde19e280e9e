"""Stores the items of Enqueue calls: duplicates found, children checked, all or nothing."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, groupby
from operator import not_

from dueline_server.domain import waits
from dueline_server.domain.enqueue import EnqueueBatch, check_room_for_child, child_params, located
from dueline_server.domain.errors import AlreadyExists, NotFound, Refusal
from dueline_server.domain.runs import InsertParams, RunScope, WaitReason
from dueline_server.engine import transitions
from dueline_server.engine.commands.after import Dependencies
from dueline_server.engine.coordination import revival, waiting
from dueline_server.engine.coordination.debouncing import Debouncer, Folds
from dueline_server.engine.coordination.quotas import QuotaRoom
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows


@dataclass(slots=True)
class Admitted:
    """The items of a call that were not simply stored, by their position in the request."""

    duplicates: dict[int, str] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)


def admit(tx: Transaction, calls: Sequence[EnqueueBatch]) -> list[Admitted | Refusal]:
    """Stores the calls that nothing can refuse as they are, and reads only for the others."""
    is_plain = [not tx.cautious and _is_plain(call) for call in calls]
    plain = list(compress(calls, is_plain))
    ids = list(chain.from_iterable(call.ids for call in plain))
    datas = list(chain.from_iterable(call.datas for call in plain))
    transitions.add(tx, ids, datas, list(chain.from_iterable(call.params for call in plain)))
    others = list(compress(calls, map(not_, is_plain)))
    answers = iter(_CautiousAdmission(tx, others).admit_all() if others else ())
    return [Admitted() if each else next(answers) for each in is_plain]


def _is_plain(call: EnqueueBatch) -> bool:
    """Whether only a duplicate id could stop it. Those are rare, and left to the index to find."""
    # The runs of a batch mostly share one object.
    distinct = (each for each, _ in groupby(call.params))
    return not (call.after or call.principal.quota) and not any(
        each.unique_key or each.parent_id or each.debounce for each in distinct
    )


@dataclass(slots=True)
class _Additions:
    """New runs, and what they take: ids, unique keys and places among their parents' children."""

    runs: dict[str, tuple[bytes, InsertParams]] = field(default_factory=dict)
    key_holders: dict[str, str] = field(default_factory=dict)
    children: dict[str, int] = field(default_factory=dict)
    # By the id of a stored run, the parent that has just enqueued it again.
    repeated_children: dict[str, str] = field(default_factory=dict)
    folds: Folds = field(default_factory=Folds)
    after: dict[str, list[str]] = field(default_factory=dict)
    # By the id of an item that was a duplicate, the run that it stands for in a later `after`.
    originals: dict[str, str] = field(default_factory=dict)


def _debouncer_for(
    tx: Transaction,
    calls: Sequence[EnqueueBatch],
    resolved: Sequence[Sequence[InsertParams | Refusal]],
) -> Debouncer:
    keys = {
        params.debounce.key
        for params in chain.from_iterable(resolved)
        if isinstance(params, InsertParams) and params.debounce
    }
    items = chain.from_iterable(zip(call.ids, call.params, strict=True) for call in calls)
    return Debouncer(tx, keys, [item_id for item_id, params in items if params.debounce])


class _CautiousAdmission:
    def __init__(self, tx: Transaction, calls: Sequence[EnqueueBatch]) -> None:
        self._tx = tx
        self._room = QuotaRoom(tx, ((call.principal, len(call.ids)) for call in calls))
        self._calls = calls
        parent_ids = {each.parent_id for call in calls for each in call.params if each.parent_id}
        # A cancel of the parent takes this lock too, and so either sees the child or refuses it.
        rows.send_lock(tx, parent_ids)
        self._parents = rows.load(tx, parent_ids)
        self._resolved = [self._resolve_children(call) for call in calls]
        self._debouncer = _debouncer_for(tx, calls, self._resolved)
        ids = [run_id for call in calls for run_id in call.ids]
        self._stored = rows.scopes(tx, ids + self._debouncer.stored_run_ids)
        self._accepted = _Additions()
        self._dependencies = Dependencies(tx, calls)

    def admit_all(self) -> list[Admitted | Refusal]:
        resolved = self._resolved
        keys = {
            params.unique_key
            for params in chain.from_iterable(resolved)
            if isinstance(params, InsertParams) and params.unique_key
        }
        accepted = self._accepted
        accepted.key_holders = dict(rows.send_key_holders(self._tx, keys).rows)
        self._stored |= rows.scopes(self._tx, accepted.key_holders.values())
        self._dependencies.read([*accepted.key_holders.values(), *self._debouncer.stored_run_ids])
        answers = list(map(self._admit_call, self._calls, resolved))
        self._debouncer.store(accepted.runs)
        datas = [data for data, _ in accepted.runs.values()]
        params = [each for _, each in accepted.runs.values()]
        transitions.add(self._tx, list(accepted.runs), datas, params)
        transitions.count_children(self._tx, accepted.children)
        if accepted.after:
            waiting.link(self._tx, accepted.after, waits.AFTER)
        revival.revive_children(self._tx, accepted.repeated_children)
        return answers

    def _resolve_children(self, call: EnqueueBatch) -> list[InsertParams | Refusal]:
        resolved: list[InsertParams | Refusal] = []
        for position, each in zip(call.positions, call.params, strict=True):
            if each.parent_id is None:
                resolved.append(each)
                continue
            try:
                parent = self._parents.get(each.parent_id)
                if not parent or not call.principal.sees(parent.lane.queue, parent.run.tenant_id):
                    raise NotFound(f"parent.run_id: there is no run {each.parent_id}")
                item = call.children[position]
                resolved.append(child_params(item, call.principal, parent.run, parent.lane.queue))
            except Refusal as refusal:
                resolved.append(refusal)
        return resolved

    def _admit_call(
        self, call: EnqueueBatch, resolved: list[InsertParams | Refusal]
    ) -> Admitted | Refusal:
        answer, own = Admitted(), _Additions()
        for position, run_id, data, params in zip(
            call.positions, call.ids, call.datas, resolved, strict=True
        ):
            try:
                if original := self._admit_item(call, own, position, run_id, data, params):
                    answer.duplicates[position] = own.originals[run_id] = original
            except Refusal as refusal:
                if not call.independent:
                    return located(refusal, position, call.listed_in)
                answer.refusals[position] = located(refusal, position)
        self._room.take(call.principal, len(own.runs))
        self._accepted.runs |= own.runs
        self._accepted.key_holders |= own.key_holders
        self._accepted.children |= own.children
        self._debouncer.accept(own.folds)
        self._accepted.after |= own.after
        self._accepted.repeated_children |= own.repeated_children
        return answer

    def _admit_item(
        self,
        call: EnqueueBatch,
        own: _Additions,
        position: int,
        run_id: str,
        data: bytes,
        params: InsertParams | Refusal,
    ) -> str | None:
        """Returns the id of the run that the item duplicates, if there is one."""
        named = self._debouncer.run_named(run_id, own.folds)
        if scope := self._scope_of(named, own):
            # Calling it a duplicate would lose the caller's run without a word.
            if not call.principal.sees(*scope):
                raise AlreadyExists(f"id: {run_id} is taken")
            parent_id = params.parent_id if isinstance(params, InsertParams) else None
            if parent_id and not self._parents[parent_id].run.cancel_requested:
                own.repeated_children[named] = parent_id
            return named
        if isinstance(params, Refusal):
            raise params
        if params.debounce and (run := self._debouncer.absorb(own.folds, run_id, data, params)):
            return run
        key = params.unique_key
        if key and (holder := own.key_holders.get(key) or self._accepted.key_holders.get(key)):
            if (scope := self._scope_of(holder, own)) and not call.principal.sees(*scope):
                raise AlreadyExists("unique_key: is held by a run on another queue")
            return holder
        self._room.check(call.principal, len(own.runs) + 1)
        after = None
        if given := call.after.get(position):
            added = ChainMap(own.runs, self._accepted.runs)
            after = self._dependencies.resolve(call.principal, params, given, own.originals, added)
        if params.parent_id is not None:
            parent = self._parents[params.parent_id].run
            earlier = self._accepted.children.get(parent.id, parent.children)
            children = own.children.get(parent.id, earlier)
            check_room_for_child(parent, children)
            own.children[parent.id] = children + 1
        if key:
            own.key_holders[key] = run_id
        if params.debounce:
            params = self._debouncer.begin_run(own.folds, run_id, params)
        if after:
            own.after[run_id] = after
            # Its start deadline is set when it is released.
            params = params._replace(
                dependency_count=len(after), wait_reason=WaitReason.DEPENDENCIES, start_within_ms=0
            )
        own.runs[run_id] = data, params
        return None

    def _scope_of(self, run_id: str, own: _Additions) -> RunScope | None:
        if new := own.runs.get(run_id) or self._accepted.runs.get(run_id):
            _, params = new
            return RunScope(params.lane.queue, params.tenant_id)
        return self._stored.get(run_id)
