"""Which runs a stream may hold unstarted, beyond its capacity, and on what terms."""

from dueline_server.domain.runs import Spec
from dueline_server.domain.task_policies import TaskPolicy, run_policy

# A worker hands back a run that has waited this long, so its lease and timeout get as much more.
MAX_WAIT_MS = 1_000


def may_send_ahead(stored_spec: bytes, task: TaskPolicy) -> bool:
    """A waiting run is lost if its worker dies, so it must be allowed another delivery."""
    changed = run_policy(stored_spec, task)
    return Spec.decode(changed.spec if changed else stored_spec).retries.max_redeliveries > 0
