"""Which runs an item's `after` may name."""

from collections.abc import Sequence
from typing import NamedTuple

from dueline.v1.payload_pb2 import NewRun, Parent
from dueline_server.domain import limits
from dueline_server.domain.access import Principal, Role
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.ids import checked_uuid, is_canonical_uuid, new_id
from dueline_server.domain.runs import InsertParams

# Each is a row, and all are stored in one transaction.
MAX_PER_REQUEST = 100_000
# These could make the child a duplicate of an existing run, which may be waiting for the parent.
_REFUSED_FOR_AWAITED_CHILDREN = frozenset(["id", "parent", "unique_key", "debounce"])


class Candidate(NamedTuple):
    """A run that an `after` names."""

    queue: str
    tenant_id: int | None
    parent_id: str | None


def checked_after(after: Sequence[str]) -> list[str]:
    limits.check_count("after", after)
    return [
        run_id if is_canonical_uuid(run_id) else checked_uuid(f"after[{index}]", run_id)
        for index, run_id in enumerate(after)
    ]


def check_total(field: str, count: int) -> None:
    if count > MAX_PER_REQUEST:
        raise Invalid(field, f"have over the limit of {MAX_PER_REQUEST:,} items of `after` in all")


def may_depend_on(principal: Principal, run: InsertParams, run_id: str, other: Candidate) -> bool:
    if other.tenant_id != run.tenant_id:
        return False
    if principal.role == Role.WORKER:
        return run.parent_id in (run_id, other.parent_id)
    return principal.sees(other.queue, other.tenant_id)


def adopt(children: Sequence[NewRun], parent: Parent) -> None:
    """Makes the children of a wait ordinary items of an enqueue, with ids in their `after`."""
    ids: dict[str, str] = {}
    total = 0
    for position, child in enumerate(children):
        for field, _ in child.ListFields():
            if field.name in _REFUSED_FOR_AWAITED_CHILDREN:
                cause = "cannot be given for a child that is waited for"
                raise Invalid(f"children[{position}].{field.name}", cause)
        total += len(child.after)
        check_total("children", total)
        for index, earlier in enumerate(child.after):
            if earlier not in ids:
                cause = f"{quoted(earlier)} is not the position of an earlier child"
                raise Invalid(f"children[{position}].after[{index}]", cause)
            child.after[index] = ids[earlier]
        child.id = ids[str(position)] = new_id()
        child.parent.CopyFrom(parent)
