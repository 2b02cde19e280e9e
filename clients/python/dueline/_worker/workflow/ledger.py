"""What one try knows of its calls: which it has made, which are in flight, and how it must end."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from dueline._conversion import Converter
from dueline._worker.attempt import Attempt
from dueline._worker.results import Cancelled, PermanentFailure
from dueline._worker.workflow.arguments import ArgumentReader
from dueline._worker.workflow.history import History
from dueline._worker.workflow.naming import Step, StepKey, key_of
from dueline._worker.workflow.outcomes import StoredFailure
from dueline._worker.workflow.step_timeouts import StepTimeouts
from dueline._worker.workflow.stragglers import REACHING_S, Stragglers
from dueline._worker.workflow.turns import Turns, done_within, result_of, uncancellable
from dueline.v1 import workflow_pb2
from dueline.v1.workflow_pb2 import STEP_KIND_FUNCTION, StepKind

_CREATION = threading.Lock()


@dataclass(eq=False, slots=True)
class Call:
    """One call of a step or a wait, in one try."""

    attempt: Attempt
    # The key as the handler gave it, and the key that it is stored by; see `History.match`.
    given_key: StepKey
    key: StepKey
    # Its `step_key` and its children derive from this, which is nearly always `key`.
    ids_key: StepKey
    started_after: int
    # Set if it was given an undo, a retry policy or a timeout.
    options: Step | None = None
    stored: workflow_pb2.Step | None = None
    # Its place in `Turns`, while it has one.
    finish_order: int = 0
    # What is stored as its `arguments_json`.
    notes: dict[str, Any] = field(default_factory=dict)
    # When it was made or, later, its function was called, by the monotonic clock.
    began_at: float = field(default_factory=time.monotonic)
    # The code of the coroutine that it is running, if it is running one.
    async_code: CodeType | None = None

    @property
    def is_replayed(self) -> bool:
        """Whether an earlier try stored its outcome."""
        return self.stored is not None and self.stored.finish_order > 0


class Reached(NamedTuple):
    """A step that is to be undone, as the replay has found it."""

    call: Call
    converter: Converter
    function: Callable[[], Any]


current_step: ContextVar[Call | None] = ContextVar("dueline_step", default=None)


def running_step(attempt: Attempt) -> Call | None:
    """The step of this try whose function the caller is inside."""
    step = current_step.get()
    return step if step and step.attempt is attempt else None


class _EndingOnError:
    """Every step enters one, and a generator would take five times as long."""

    __slots__ = ("_ledger",)

    def __init__(self, ledger: "Ledger") -> None:
        self._ledger = ledger

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._ledger.end_with(error)


class Ledger:
    """Made at a try's first use of `ctx` that needs it. Safe from several threads or tasks."""

    def __init__(self, attempt: Attempt) -> None:
        self.lock = threading.RLock()
        self.began_at = time.monotonic()
        self.history: History | None = None
        # While one call reads the stored steps, the others wait for this.
        self.loading: Future[History] | None = None
        self.turns = Turns()
        self.arguments = ArgumentReader()
        # Counts the try's children in the ways that AddChild asks for.
        self.children: Counter[tuple[Any, ...]] = Counter()
        # The steps that the handler has cancelled, until that is stored.
        self.abandoned: list[Call] = []
        # By their ids, the async calls that have been made and not yet awaited.
        self.unawaited: dict[int, str] = {}
        # An async call that can no longer be awaited.
        self.dropped: str | None = None
        # `dueline.testing` suspends the try after a new step, to call the handler again.
        self.suspends_after_step = False
        self.is_undoing = attempt.run.undoing
        self.reached: list[Reached] = []
        # An undoing try has these from before its handler is called.
        self.stragglers: Stragglers | None = None
        self.has_begun_undoing = False
        self.timeouts = StepTimeouts(attempt.run.timeout_ms)
        self._attempt = attempt
        self._ending: BaseException | None = None
        self._is_closed = False
        self._is_over = False
        self._over: Future[None] | None = None
        self._counts: dict[StepKey, int] = {}
        self._has_items: dict[tuple[int, str], bool] = {}
        self._in_flight: dict[StepKey, Call] = {}
        self._none_in_flight: Future[None] | None = None
        self._wait: StepKey | None = None

    @staticmethod
    def of(attempt: Attempt) -> "Ledger":
        if attempt.ledger:
            return attempt.ledger
        with _CREATION:
            attempt.ledger = attempt.ledger or Ledger(attempt)
            return attempt.ledger

    @property
    def has_steps(self) -> bool:
        return bool(self._counts)

    @property
    def steps_in_flight(self) -> list[StepKey]:
        with self.lock:
            return list(self._in_flight)

    def end_with(self, error: BaseException) -> BaseException:
        """Makes the error this try's outcome, even if the handler catches it. The first stands."""
        with self.lock:
            if self._ending is None:
                self._ending = error
            self._mark_over()
        return error

    def _mark_over(self) -> None:
        self._is_over = True
        if self._over and not self._over.done():
            self._over.set_result(None)

    @property
    def over(self) -> Future[None]:
        """Done once the try's outcome is decided, or its handler has returned."""
        with self.lock:
            self._over = self._over or uncancellable()
            if self._is_over:
                self._mark_over()
            return self._over

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def raise_if_ended(self) -> None:
        if self._ending is not None:
            raise self._ending

    def raise_unless_open(self) -> None:
        """Comes before anything that a call does, which would otherwise be done out of turn."""
        if self.dropped:
            self.end_with(not_awaited(self.dropped))
        self.raise_if_ended()
        if self._is_closed:
            raise Cancelled("lost")  # The caller is a task or a thread that outlived the handler.

    def ending_on_error(self) -> _EndingOnError:
        return _EndingOnError(self)

    def begin_step(self, name: str | Step) -> Call:
        """`end_step` must follow."""
        with self.lock, _EndingOnError(self):
            call = self._new_call(STEP_KIND_FUNCTION, name)
            key = call.given_key
            if key.number > 1 and self._in_flight:
                other = next(iter(self._in_flight))
                raise PermanentFailure(
                    f"step {key.name!r} is repeated while step {other.name!r} is in flight, so "
                    f"its number could differ between tries; {key.with_an_item}"
                )
            self._in_flight[key] = call
        return call

    def end_step(self, call: Call) -> None:
        self.leave_line(call, is_answered=False)
        with self.lock:
            del self._in_flight[call.given_key]
            if self._none_in_flight and not self._in_flight:
                waited_for, self._none_in_flight = self._none_in_flight, None
                waited_for.set_result(None)

    def begin_wait(self, kind: StepKind.ValueType, name: str | Step) -> Call:
        """`end_wait` must follow."""
        with self.lock, _EndingOnError(self):
            call = self._new_call(kind, name)
            if self._wait:
                raise PermanentFailure(
                    f"the wait {call.key.name!r} began during the wait {self._wait.name!r}; "
                    "a run waits for one thing at a time"
                )
            self._wait = call.key
        return call

    def end_wait(self, call: Call) -> None:
        self.leave_line(call, is_answered=False)
        self._wait = None

    def leave_line(self, call: Call, *, is_answered: bool) -> None:
        if call.finish_order:
            self.turns.leave(call.finish_order, is_answered=is_answered)
            call.finish_order = 0

    def _new_call(self, kind: StepKind.ValueType, name: str | Step) -> Call:
        self.raise_unless_open()
        key = key_of(kind, name)
        if outer := running_step(self._attempt):
            raise PermanentFailure(
                f"{key.name!r} is called inside step {outer.key.name!r}, which later tries skip; "
                "call it from the handler itself"
            )
        if self._has_items.setdefault((kind, key.name), bool(key.item)) != bool(key.item):
            raise PermanentFailure(
                f"{key.name!r} is called both with and without an item; {key.with_an_item}"
            )
        number = self._counts[key] = self._counts.get(key, 0) + 1
        if number > 1:
            if key.item:
                raise PermanentFailure(f"{key} is called twice; give each call an item of its own")
            key = StepKey(kind, key.name, number)
        options = name if isinstance(name, Step) and name.has_options else None
        if options and kind != STEP_KIND_FUNCTION:
            raise PermanentFailure(f"{key} can have no undo, retry_policy or timeout_ms")
        return Call(self._attempt, key, key, key, self.turns.last_answered, options)

    async def until_none_in_flight(self, blocking: bool) -> None:
        while True:
            with self.lock:
                if not self._in_flight:
                    return
                emptied = self._none_in_flight = self._none_in_flight or uncancellable()
            await result_of(emptied, blocking=blocking)

    async def let_others_reach(self, blocking: bool) -> None:
        """Gives the branches of an undoing try some time to reach the steps to be undone."""
        if not self._attempt.stop_reason:
            await done_within(self.over, REACHING_S, blocking=blocking)

    async def close(self, raised: BaseException | None, blocking: bool) -> None:
        """Follows the handler. Raises the try's outcome, if that is not the handler's own."""
        if raised is None and (call := self.dropped or next(iter(self.unawaited.values()), None)):
            self.end_with(not_awaited(call))
        if raised and self.is_undoing and self.history and self.history.to_be_undone:
            # `gather` raises while its other branches may still reach steps that are to be undone.
            await self.let_others_reach(blocking)
        with self.lock:
            self._mark_over()
        if not self._attempt.stop_reason:
            await self.until_none_in_flight(blocking)
        outcome = self._ending if self._ending is not None else _stored_failure_in(raised)
        self._is_closed = True
        if outcome is not None and outcome is not raised:
            raise outcome


def not_awaited(call: str) -> PermanentFailure:
    return PermanentFailure(f"{call} was never awaited, so it did nothing; write `await {call}`")


def _stored_failure_in(error: BaseException | None) -> BaseException | None:
    """A task group wraps its errors, and retrying for a stored one would change nothing."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_stored_failure_in, error.exceptions)), None)
    return error if isinstance(error, StoredFailure) else None
