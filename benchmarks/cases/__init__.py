"""Every case, in the order in which they run. Each measuring function states its method."""

from benchmarks.cases import drain, enqueue, pickup

CASES = {case.name: case for module in (drain, enqueue, pickup) for case in module.CASES}
