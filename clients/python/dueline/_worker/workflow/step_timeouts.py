"""Works out when a try times out while steps with timeouts of their own are in flight."""

import math
import time


class StepTimeouts:
    """Each method returns the milliseconds that the try has from now on, where 0 means no limit."""

    def __init__(self, run_timeout_ms: int) -> None:
        self._run_timeout_ms = run_timeout_ms
        self._deadlines: dict[object, float] = {}

    def begin(self, step: object, timeout_ms: int | None) -> int:
        """With no timeout of its own, the step gets the whole of the run's."""
        timeout_ms = self._run_timeout_ms if timeout_ms is None else timeout_ms
        self._deadlines[step] = time.monotonic() + timeout_ms / 1000 if timeout_ms else math.inf
        return self._left_ms()

    def end(self, step: object) -> int:
        self._deadlines.pop(step, None)
        return self._left_ms()

    def _left_ms(self) -> int:
        if not (deadlines := list(self._deadlines.values())):
            return self._run_timeout_ms
        left_s = min(deadlines) - time.monotonic()
        return 0 if left_s == math.inf else max(math.ceil(left_s * 1000), 1)
