"""What the dispatcher needs of the place where handlers run."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dueline._worker.adapters import Adapter
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.lifespan import Lifespan
from dueline._worker.middleware import Middleware
from dueline._worker.results import TryResult, message_info
from dueline.v1.status_pb2 import OUTCOME_RELEASED

# The key of the raw handler for every type that has no other.
ANY_TYPE = ""

# How long a handler that is told to stop has for its cleanup.
STOP_TIMEOUT_S = 2.0
# How long a lifespan has to exit, so that a stuck one cannot keep its process alive.
LIFESPAN_EXIT_TIMEOUT_S = 5.0

# The result of a try for which the executor had no process, and whose handler was never called.
NOT_STARTED = TryResult(OUTCOME_RELEASED, message_info("the worker was replacing a process"))


@dataclass(frozen=True)
class UserCode:
    """Everything that a process needs in order to run handlers."""

    lifespan: Lifespan | None
    middleware: Sequence[Middleware]
    adapters: Mapping[str, Adapter]
    deploy_window_s: float | None
    capture_level: int | None


class Executor(ABC):
    """Its methods are called on the event loop, and so is `on_result`, once for each try."""

    on_result: Callable[[Attempt, TryResult], None]

    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.closing = asyncio.Event()

    @abstractmethod
    async def serve(self) -> None:
        """Starts up, sets `ready`, and shuts down once `closing` is set."""

    @abstractmethod
    def start(self, attempts: Sequence[Attempt]) -> None: ...

    @abstractmethod
    def stop(self, attempt: Attempt, reason: StopReason) -> None:
        """Tells a handler to stop. A try that has timed out or is lost is logged as well."""
