"""Every case, in the order in which they run. Each measuring function states its method."""

from benchmarks.cases import (
    child_processes,
    contention,
    cron,
    dependencies,
    drain,
    enqueue,
    events,
    everyday,
    footprint,
    from_sql,
    go_worker,
    history,
    isolation,
    keys,
    local,
    pickup,
    scaling,
    storage,
    sync,
    workflows,
)

# The largest databases come last, so that their upkeep falls on no peer.
_MODULES = (
    everyday,
    drain,
    go_worker,
    enqueue,
    pickup,
    workflows,
    from_sql,
    cron,
    sync,
    child_processes,
    local,
    scaling,
    footprint,
    isolation,
    contention,
    keys,
    dependencies,
    events,
    storage,
    history,
)
CASES = {case.name: case for module in _MODULES for case in module.CASES}
