"""The concurrency and rate keys at which most runs are waiting."""

from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.pauses import Target
from dueline_server.domain.runs import Limit, Phase
from dueline_server.domain.scoped_keys import callers_key, tenant_in_key
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import limits, pauses, run_states

_run, _limit = run_states.c, limits.c


class BusyKey(NamedTuple):
    key: str
    # None for system scope, and for a shared key.
    tenant_id: int | None
    limit: Limit
    taken: int
    waiting: int
    is_paused: bool

    @property
    def can_be_paused(self) -> bool:
        """The key of a job's alerts cannot, as it is the server's own."""
        return Target("", self.tenant_id, self.key).name == self.limit.pause


def busiest(tx: Transaction, tenant_id: int | None, most: int) -> list[BusyKey]:
    """With a tenant, only that tenant's runs are counted."""
    blocked = sa.select(_run.blocked_by, sa.func.count().label("runs"))
    # The phase is a literal, since a partial index is used only if its condition is in the text.
    blocked = blocked.where(sa.text(f"phase = {Phase.BLOCKED:d}")).group_by(_run.blocked_by)
    if tenant_id is not None:
        blocked = blocked.where(_run.tenant_id == tenant_id)
    counts = blocked.subquery()
    is_paused = sa.exists().where(pauses.c.name == _limit.pause, pauses.c.until_at > tx.now)
    query = (
        sa.select(*_limit[Limit._fields], _limit.taken, counts.c.runs, is_paused)
        # This leaves out the slots of jobs, which have no pause, and pauses themselves.
        .where(_limit.name == counts.c.blocked_by, _limit.pause != _limit.name)
        .order_by(counts.c.runs.desc(), _limit.name)
        .limit(most)
    )
    return [
        BusyKey(callers_key(name), tenant_in_key(name), Limit(name, *terms), taken, runs, paused)
        for name, *terms, taken, runs, paused in tx.execute(query)
    ]
