"""What the server records for a report whose outcome depends on the run as well as the worker."""

from dueline_server.domain import tries
from dueline_server.domain.failures import error_in
from dueline_server.domain.limits import MAX_FAILURE_INFO_BYTES
from dueline_server.domain.runs import Run
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import MILLISECOND
from dueline_server.domain.tries import Outcome, Report

# Data that does not fit is snoozed for about this long, or less in a short window, so that the run
# gets many chances to reach another worker.
_SNOOZE_MS = 3_000
_MIN_SNOOZES_PER_WINDOW = 30
# JSON may take 12 bytes to write one character.
_MAX_CAUSE_CHARACTERS = MAX_FAILURE_INFO_BYTES // 13

_INTERRUPTED = tries.server_info(
    "the worker shut down while the handler was running, and max_redeliveries is 0, so the run "
    "was not handed back; the handler may have done some or all of its work"
)


def ruling(run: Run, report: Report, now: int, chance: float) -> tuple[Run, Report]:
    """Returns the run and the report to pass to `run_state.after_try`. `chance` is in [0, 1)."""
    if _shows_that_it_started(report):
        # A run that never started keeps its `extra_ms`, which stops it being sent ahead again.
        run = run._replace(extra_ms=0)
    if report.mismatch_window_ms is not None:
        return _after_mismatch(run, report, now, chance)
    if run.mismatch_since is not None and _shows_that_it_started(report):
        # A workflow may meet another deploy at each wait, and gets a new window for it.
        run = run._replace(mismatch_since=None)
    if report.outcome == tries.LOST and _has_free_loss(run):
        # This cancels out the redelivery that the loss is about to cost.
        return run._replace(redeliveries=run.redeliveries - 1), report
    if report.outcome == tries.TIMED_OUT:
        return run, report._replace(info=tries.timeout_info(run), delay_ms=None)
    if report.interrupted and not Spec.decode(run.spec).retries.max_redeliveries:
        # Its handler may start again only by spending a retry.
        return run, report._replace(outcome=tries.FAILED, info=_INTERRUPTED, delay_ms=0)
    return run, report


def possible_outcomes(run: Run, report: Report) -> tuple[Outcome, ...]:
    """The outcomes that a run's history may hold for a report that was accepted."""
    if report.interrupted or report.mismatch_window_ms:
        return tries.RELEASED, tries.FAILED
    if run.undo_goal and report.outcome in (tries.SUCCEEDED, tries.SUSPENDED):
        # A run that undoes its steps ends in a way of its own; see `domain.undoing`.
        return report.outcome, tries.CANCELLED, tries.FAILED_PERMANENTLY
    return (report.outcome,)


def _has_free_loss(run: Run) -> bool:
    """A run that was sent ahead may never have started, so its first loss costs it nothing."""
    return bool(run.extra_ms) and all(each.outcome != tries.LOST for each in tries.ended_tries(run))


def _shows_that_it_started(report: Report) -> bool:
    """A run may be lost or handed back before any handler has seen it."""
    if report.outcome == tries.RELEASED:
        return report.interrupted or report.delay_ms is not None
    return report.outcome != tries.LOST


def _after_mismatch(run: Run, report: Report, now: int, chance: float) -> tuple[Run, Report]:
    """Within the deploy window, the run is snoozed so that it may reach a worker that it fits."""
    window_ms = report.mismatch_window_ms or 0
    since = now if run.mismatch_since is None else run.mismatch_since
    run = run._replace(mismatch_since=since)
    if not window_ms or now - since >= window_ms * MILLISECOND:
        return run, report
    delay_ms = min(_SNOOZE_MS, window_ms / _MIN_SNOOZES_PER_WINDOW) * (0.5 + chance)
    cause = error_in(report.info.decode(errors="ignore")).message[:_MAX_CAUSE_CHARACTERS]
    info = tries.server_info(f"snoozed: {cause}")
    return run, report._replace(outcome=tries.RELEASED, info=info, delay_ms=round(delay_ms) or 1)
