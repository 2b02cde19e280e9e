"""Stores the items of Enqueue calls: duplicates found, children checked, all or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from dueline_server.domain.drafts import Drafts, check_room_for_child, child_blueprint, located
from dueline_server.domain.errors import AlreadyExists, NotFound, Refusal
from dueline_server.domain.runs import Blueprint
from dueline_server.store import arrivals, runs
from dueline_server.store.transaction import Transaction


@dataclass(slots=True)
class Admitted:
    """The items of a call that were not simply stored, by their position in the request."""

    duplicates: dict[int, str] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)


def admit(tx: Transaction, calls: Sequence[Drafts]) -> list[Admitted | Refusal]:
    if not calls:
        return []
    blueprints = list(chain.from_iterable(call.blueprints for call in calls))
    # Duplicate ids are rare, so the indexes are left to find them. Duplicate keys are expected.
    if tx.cautious or any(b.unique_key or b.parent_id for b in blueprints):
        return _CautiousAdmission(tx, calls).admit_all()
    ids = list(chain.from_iterable(call.ids for call in calls))
    datas = list(chain.from_iterable(call.datas for call in calls))
    arrivals.insert_optimistically(tx, ids, datas, blueprints)
    return [Admitted() for _ in calls]


@dataclass(slots=True)
class _Additions:
    """New runs, and what they take: ids, unique keys and places among their parents' children."""

    runs: dict[str, tuple[bytes, Blueprint]] = field(default_factory=dict)
    key_holders: dict[str, str] = field(default_factory=dict)
    children: dict[str, int] = field(default_factory=dict)


class _CautiousAdmission:
    def __init__(self, tx: Transaction, calls: Sequence[Drafts]) -> None:
        tx.take_turn()
        self._tx = tx
        self._calls = calls
        self._stored = runs.homes(tx, [run_id for call in calls for run_id in call.ids])
        self._parents = runs.load(
            tx, {b.parent_id for call in calls for b in call.blueprints if b.parent_id}
        )
        self._accepted = _Additions()

    def admit_all(self) -> list[Admitted | Refusal]:
        resolved = [self._resolve_children(call) for call in self._calls]
        keys = {
            plan.unique_key
            for plan in chain.from_iterable(resolved)
            if isinstance(plan, Blueprint) and plan.unique_key
        }
        accepted = self._accepted
        accepted.key_holders = arrivals.unique_key_holders(self._tx, keys)
        self._stored |= runs.homes(self._tx, accepted.key_holders.values())
        answers = list(map(self._admit_call, self._calls, resolved))
        datas = [data for data, _ in accepted.runs.values()]
        blueprints = [blueprint for _, blueprint in accepted.runs.values()]
        arrivals.insert(self._tx, list(accepted.runs), datas, blueprints)
        arrivals.count_children(self._tx, accepted.children)
        return answers

    def _resolve_children(self, call: Drafts) -> list[Blueprint | Refusal]:
        resolved: list[Blueprint | Refusal] = []
        for position, blueprint in zip(call.positions, call.blueprints, strict=True):
            if blueprint.parent_id is None:
                resolved.append(blueprint)
                continue
            try:
                parent = self._parents.get(blueprint.parent_id)
                if not parent or not call.principal.sees(parent.lane.queue, parent.run.tenant_id):
                    raise NotFound(f"parent.run_id: there is no run {blueprint.parent_id}")
                item = call.children[position]
                resolved.append(
                    child_blueprint(item, call.principal, parent.run, parent.lane.queue)
                )
            except Refusal as refusal:
                resolved.append(refusal)
        return resolved

    def _admit_call(self, call: Drafts, plans: list[Blueprint | Refusal]) -> Admitted | Refusal:
        answer, own = Admitted(), _Additions()
        for position, run_id, data, plan in zip(
            call.positions, call.ids, call.datas, plans, strict=True
        ):
            try:
                if original := self._admit_item(call, own, run_id, data, plan):
                    answer.duplicates[position] = original
            except Refusal as refusal:
                if not call.independent:
                    return located(refusal, position)
                answer.refusals[position] = located(refusal, position)
        self._accepted.runs |= own.runs
        self._accepted.key_holders |= own.key_holders
        self._accepted.children |= own.children
        return answer

    def _admit_item(
        self, call: Drafts, own: _Additions, run_id: str, data: bytes, plan: Blueprint | Refusal
    ) -> str | None:
        """Returns the id of the run that the item duplicates, if there is one."""
        if home := self._home_of(run_id, own):
            # Calling it a duplicate would lose the caller's run without a word.
            if not call.principal.sees(*home):
                raise AlreadyExists(f"id: {run_id} is taken")
            return run_id
        if isinstance(plan, Refusal):
            raise plan
        key = plan.unique_key
        if key and (holder := own.key_holders.get(key) or self._accepted.key_holders.get(key)):
            if (home := self._home_of(holder, own)) and not call.principal.sees(*home):
                raise AlreadyExists("unique_key: is held by a run on another queue")
            return holder
        if plan.parent_id is not None:
            parent = self._parents[plan.parent_id].run
            earlier = self._accepted.children.get(parent.id, parent.children)
            children = own.children.get(parent.id, earlier)
            check_room_for_child(parent, children)
            own.children[parent.id] = children + 1
        if key:
            own.key_holders[key] = run_id
        own.runs[run_id] = data, plan
        return None

    def _home_of(self, run_id: str, own: _Additions) -> tuple[str, int | None] | None:
        """The queue and tenant of the run that has this id."""
        if new := own.runs.get(run_id) or self._accepted.runs.get(run_id):
            return new[1].lane.queue, new[1].tenant_id
        return self._stored.get(run_id)
