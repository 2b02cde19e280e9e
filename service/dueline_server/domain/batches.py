"""When the ready runs of a batch task make a batch."""

from typing import NamedTuple

from dueline.v1.worker_pb2 import TaskDeclaration
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid

MAX_SIZE = 1_000
MAX_WAIT_MS = 86_400_000


class BatchRule(NamedTuple):
    """A batch starts once it has `size` runs, or its oldest has been due for `wait_ms`."""

    size: int
    wait_ms: int


# A run that may be what kills its workers takes no others with it.
ALONE = BatchRule(size=1, wait_ms=0)


def checked_rule(task: TaskDeclaration) -> BatchRule | None:
    """Returns None for a task that takes its runs one at a time."""
    if not task.batch_size:
        if task.batch_wait_ms:
            raise Invalid("batch_wait_ms", "needs a batch_size")
        return None
    return BatchRule(
        limits.check_range("batch_size", task.batch_size, 1, MAX_SIZE),
        limits.check_range("batch_wait_ms", task.batch_wait_ms, 0, MAX_WAIT_MS),
    )
