"""What a run waits for, in words."""

from collections.abc import Sequence
from typing import NamedTuple

from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain import events, steps
from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.scoped_keys import KEY_SEPARATOR
from dueline_server.domain.steps import Step
from dueline_server.domain.times import relative_in_words
from dueline_server.domain.words import counted

# Enough to start looking; ListDependencies has them all.
MOST_NAMED = 3


class Holdup(NamedTuple):
    """What stands between a run and its next try."""

    # None for `after`.
    step: Step | None
    # How many runs have not finished; for a run that a dependency cancelled, did not succeed.
    unmet: int = 0
    # The first few of those, if the caller may see them.
    named: Sequence[Run] = ()
    # For a wait for a signal, the first few names of the signals that no wait has taken.
    unconsumed: Sequence[str] = ()
    # For a wait that listens, the topics of its events and the names of its signals.
    topics: Sequence[str] = ()


def explain_wait(run: Run, holdup: Holdup, now: int) -> Reason:
    step = holdup.step
    since = (
        f"It has waited since {relative_in_words(step.created_at if step else run.added_at, now)}."
    )
    if step is None:
        runs = f"{holdup.unmet:,} of {counted(run.dependency_count, 'run')}"
        message = f"Waits for {runs}{_listed(holdup, now)}. {since}"
        return Reason(code=codes.REASON_CODE_DEPENDENCIES, message=message)
    if step.kind == steps.CHILDREN:
        runs = f"{holdup.unmet:,} of {counted(step.child_count, 'child', 'children')}"
        message = f"Waits for {runs} of `{step.name}`{_listed(holdup, now)}. {since}"
        return Reason(code=codes.REASON_CODE_CHILDREN, message=message)
    deadline = f"until {relative_in_words(run.run_at, now)}. {since}"
    if step.kind in steps.LISTENING_KINDS:
        return _explain_listening(run, holdup.topics, deadline)
    until = f"`{step.name}`, {deadline}"
    if step.kind == steps.SIGNAL:
        message = f"Waits for the signal {until} It can be sent (`dueline runs signal`)."
        if holdup.unconsumed:
            names = ", ".join(f"`{name}`" for name in holdup.unconsumed)
            message += f" Signals that it has been sent and has not waited for: {names}."
        return Reason(code=codes.REASON_CODE_SIGNAL, message=message)
    message = f"Waits for the timer {until} It can be moved (`dueline runs update`)."
    return Reason(code=codes.REASON_CODE_TIMER, message=message)


def _explain_listening(run: Run, topics: Sequence[str], deadline: str) -> Reason:
    awaited, remedies = [], {}
    for topic in topics:
        if KEY_SEPARATOR in topic:
            name, key = events.name_and_key(topic)
            awaited.append(f"the event `{name}` with {f'the key `{key}`' if key else 'no key'}")
            tenant = "" if run.tenant_id is None else f" --tenant {run.tenant_id}"
            remedies["event"] = f"An event can be published (`dueline events publish{tenant}`)."
        else:
            awaited.append(f"the signal `{topic}`")
            remedies["signal"] = "A signal can be sent (`dueline runs signal`)."
    return Reason(
        code=codes.REASON_CODE_EVENT if "event" in remedies else codes.REASON_CODE_SIGNAL,
        message=f"Waits for {' or '.join(awaited)}, {deadline} {' '.join(remedies.values())}",
    )


def explain_cancel(run: Run, holdup: Holdup, now: int) -> Reason:
    """For a run that was cancelled because of its dependencies."""
    assert run.finished_at is not None
    cause = "a run that it comes after did not succeed"
    if holdup.unmet:
        runs = counted(run.dependency_count, "run")
        cause = f"{holdup.unmet:,} of the {runs} before it did not succeed{_listed(holdup, now)}"
    remedy = "those (`dueline runs retry`) revives it"
    if any(other.phase == Phase.SUCCEEDED and other.cancel_cause for other in holdup.named):
        remedy = "this run (`dueline runs retry`) runs it anyway"
    return Reason(
        code=codes.REASON_CODE_FINISHED,
        message=f"It was cancelled at {relative_in_words(run.finished_at, now)}, as {cause}. "
        f"Retrying {remedy}.",
    )


def _listed(holdup: Holdup, now: int) -> str:
    if not holdup.named:
        return ""
    parts = [f"{run.id}, which {_doing(run, now)}" for run in holdup.named]
    if others := holdup.unmet - len(parts):
        parts.append(f"{others:,} more")
    *first, last = parts
    return f": {'; '.join(first)}; and {last}" if first else f": {last}"


def _doing(run: Run, now: int) -> str:
    if run.phase == Phase.SUCCEEDED and run.cancel_cause:
        return "was cancelled, though its try went on to succeed"
    if run.phase == Phase.SCHEDULED and run.waits_on is None:
        return (
            "is backing off" if run.attempts else f"is due at {relative_in_words(run.run_at, now)}"
        )
    return {
        Phase.WAITING: "waits for other runs",
        Phase.SCHEDULED: "is suspended",
        Phase.BLOCKED: "waits for a limit or a pause",
        Phase.READY: "waits for a worker",
        Phase.RUNNING: "is running",
        Phase.SUCCEEDED: "has just succeeded",
        Phase.FAILED: "failed",
        Phase.CANCELLED: "was cancelled",
    }[Phase(run.phase)]
