"""Lays out a run with its tries, steps and relatives on one axis of time.

Where there are many, those that are alike are folded into one row.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dueline.v1.status_pb2 import JOB_STATE_RUNNING, JobStatus, Outcome
from dueline.v1.workflow_pb2 import StepState
from dueline_server.domain import steps
from dueline_server.domain.runs import STATE_OF_PHASE
from dueline_server.domain.times import from_timestamp
from dueline_server.domain.words import counted, enum_word
from dueline_server.store.summaries.workflow_outline import BriefStep, Outline, Relative, Relatives
from dueline_server.web import durations, wording
from dueline_server.web.forms import url

# A section with more items than this is folded, and is cut to this many rows.
_MOST_ROWS = 20
# A few failures among thousands are what the reader looks for, so they keep their own rows.
_LEAST_FOLDED = 4
# A folded row of more steps than this is drawn as one bar, from the first to the last.
_MOST_BARS = 200
_DIGITS = re.compile(r"\d+")
_KINDS = {
    steps.FUNCTION: "step",
    steps.UNDO: "undo",
    steps.TIMER: "timer",
    steps.SIGNAL: "signal",
    steps.EVENT: "event",
    steps.ANY: "signal or event",
    steps.CHILDREN: "wait for children",
}

Item = TypeVar("Item")


class Span(NamedTuple):
    start: int
    end: int
    # A state or an outcome, or "waiting".
    kind: str


class Row(NamedTuple):
    name: str
    note: str
    state: str
    spans: list[Span]
    # How long it took, in words.
    took: str
    href: str = ""
    size: int = 1
    # The first of its steps, if the run can be repeated from there.
    step: BriefStep | None = None


class Section(NamedTuple):
    title: str
    rows: list[Row]
    # How many items the rows that were cut had.
    left_out: int = 0
    is_partial: bool = False
    # Where each item has a row of its own, if some are folded or cut here.
    href: str = ""


class _Timed(NamedTuple):
    """A step, and when it ran or waited."""

    step: BriefStep
    span: Span
    # Its worker did not say when it began, so it took this long at most.
    is_bound: bool = False


class Timeline(NamedTuple):
    start: int
    end: int
    sections: list[Section]

    def place(self, instant: int) -> str:
        return f"{100 * (instant - self.start) / max(self.end - self.start, 1):.2f}%"


def of(run: JobStatus, outline: Outline, now: int, *, whole: bool) -> Timeline | None:
    """None for a run that is no part of a workflow. With `whole`, every step has a row."""
    until = from_timestamp(run.finished_at) if run.HasField("finished_at") else now
    before = _relatives("Comes after", outline.dependencies, now)
    after = [
        _steps(run, outline.steps, until, whole),
        _relatives("Children", outline.children, now, parent_run_id=run.id),
        _relatives("Comes before", outline.dependents, now, after_run_id=run.id),
    ]
    if not any(section.rows for section in (before, *after)):
        return None
    own = Section("This run", [_own_row(run, until)])
    sections = [section for section in (before, own, *after) if section.rows]
    spans = [span for section in sections for row in section.rows for span in row.spans]
    return Timeline(min(s.start for s in spans), max(s.end for s in spans), sections)


def _folded(items: Sequence[Item], likeness: Callable[[Item], object]) -> list[list[Item]]:
    """In the order of each group's first item."""
    if len(items) <= _MOST_ROWS:
        return [[item] for item in items]
    alike: dict[object, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        alike[likeness(item)].append(position)
    groups = [
        group
        for positions in alike.values()
        for group in ([positions] if len(positions) >= _LEAST_FOLDED else [[p] for p in positions])
    ]
    return [[items[position] for position in group] for group in sorted(groups)]


def _section(title: str, rows: list[Row]) -> Section:
    """If rows must be cut, those that have succeeded go first, and of those the oldest."""
    by_need = sorted(range(len(rows)), key=lambda at: (rows[at].state == "succeeded", -at))
    kept = [rows[at] for at in sorted(by_need[:_MOST_ROWS])]
    return Section(title, kept, sum(rows[at].size for at in by_need[_MOST_ROWS:]))


def _own_row(run: JobStatus, until: int) -> Row:
    spans = [Span(from_timestamp(run.added_at), until, "waiting")]
    for ended in run.run_info:
        outcome = enum_word(Outcome, ended.outcome)
        spans.append(Span(from_timestamp(ended.start), from_timestamp(ended.end), outcome))
    state = wording.state(run.state)
    if state == "running":
        spans.append(Span(from_timestamp(run.started_at), until, state))
    began = durations.began_at(run)
    if (took := durations.took(run)) is not None:
        took_in_words = wording.duration(took)
    else:
        took_in_words = _so_far(began, until, is_over=run.HasField("finished_at"))
    tries = counted(len(spans) - 1, "try", "tries")
    return Row(run.job_name or run.job_type, tries, wording.standing(run), spans, took_in_words)


def _so_far(began: int | None, until: int, *, is_over: bool) -> str:
    if began is None:
        return "never ran" if is_over else "not started"
    return wording.duration(until - began) + ("" if is_over else " so far")


def _steps(run: JobStatus, stored: Sequence[BriefStep], until: int, whole: bool) -> Section:
    # A step cannot have begun before the try that stored it.
    starts = [from_timestamp(ended.start) for ended in run.run_info]
    starts += [from_timestamp(run.started_at)] if run.state == JOB_STATE_RUNNING else []
    timed, last_end = [], from_timestamp(run.added_at)
    for step in stored:
        try_began = starts[at - 1] if (at := bisect_right(starts, step.created_at)) else last_end
        timed.append(_timed(run, step, min(max(last_end, try_began), step.created_at), until))
        last_end = max(last_end, step.finished_at or 0)

    groups = [[each] for each in timed] if whole else _folded(timed, _likeness_of_step)
    rows = list(map(_step_row, groups))
    is_in_a_step = any(each.span.kind in ("running", "waiting") for each in timed)
    if stored and run.state == JOB_STATE_RUNNING and not is_in_a_step:
        # Most steps are stored only as they end, so the one in flight has no name yet.
        began = max(last_end, starts[-1])
        took = _so_far(began, until, is_over=False)
        rows.append(Row("Step in flight", "", "running", [Span(began, until, "running")], took))
    if whole or len(stored) <= _MOST_ROWS:
        return Section("Steps", rows)
    return _section("Steps", rows)._replace(href=url(f"/runs/{run.id}", whole=1))


def _timed(run: JobStatus, step: BriefStep, earliest: int, until: int) -> _Timed:
    """`earliest` is when the step before it ended, or its try began."""
    state = enum_word(StepState, step.state)
    began = step.started_at or step.created_at
    if step.finished_at is None and step.kind in steps.FUNCTION_KINDS:
        try_began = from_timestamp(run.started_at)
        if run.state == JOB_STATE_RUNNING:
            return _Timed(step, Span(max(began, try_began), until, "running"))
        ended = from_timestamp(run.run_info[-1].end) if run.run_info else until
        return _Timed(step, Span(began, max(began, ended), "cut short"))
    if step.finished_at is None:
        # A wait that its run's end cut short is still stored as waiting.
        state = "cut short" if run.HasField("finished_at") else state
        return _Timed(step, Span(began, until, state))
    is_untimed = step.started_after is None and began == step.finished_at
    is_bound = step.kind == steps.FUNCTION and is_untimed
    state = "abandoned" if step.state == steps.CANCELLED else state
    return _Timed(step, Span(earliest if is_bound else began, step.finished_at, state), is_bound)


def _likeness_of_step(timed: _Timed) -> tuple[int, str, str]:
    return timed.step.kind, _DIGITS.sub("#", timed.step.name), timed.span.kind


def _step_row(alike: Sequence[_Timed]) -> Row:
    first, last, spans = alike[0].step, alike[-1].step, [each.span for each in alike]
    name = first.name if first.name == last.name else f"{first.name} … {last.name}"
    state, note = spans[0].kind, _KINDS[first.kind]
    total = sum(span.end - span.start for span in spans)
    is_bound = total > 0 and any(each.is_bound for each in alike)
    took = "≤ " * is_bound + wording.duration(total)
    if len(alike) > 1:
        took += " in all"
    else:
        name += f" ({first.item})" if first.item else ""
        name += f" #{first.number}" if first.number > 1 else ""
        took += " so far" if state in ("running", "waiting") else ""
    if len(spans) > _MOST_BARS:
        spans = [Span(min(span.start for span in spans), max(span.end for span in spans), state)]
    if first.kind not in steps.FUNCTION_KINDS:
        spans = [span._replace(kind="waiting") for span in spans]
    # A repeat can name a step only by its name and item.
    is_nameable = first.kind != steps.UNDO and first.number == 1
    return Row(name, note, state, spans, took, size=len(alike), step=first if is_nameable else None)


def _relatives(title: str, found: Relatives, now: int, **filters: str) -> Section:
    """`filters` select these runs in the list of runs, if any can."""
    groups = _folded(found.runs, lambda run: (run.job_type, STATE_OF_PHASE[run.phase]))
    section = _section(title, [_run_row(alike, now, filters) for alike in groups])
    href = url("/runs", **filters) if filters and len(found.runs) > _MOST_ROWS else ""
    return section._replace(is_partial=found.is_partial, href=href)


def _run_row(alike: Sequence[Relative], now: int, filters: dict[str, str]) -> Row:
    first = alike[0]
    state = wording.state(STATE_OF_PHASE[first.phase])
    end = max(run.finished_at or now for run in alike)
    spans = [Span(min(run.added_at for run in alike), end, "waiting")]
    began = min((run.started_at for run in alike if run.started_at is not None), default=None)
    if state != "pending":
        spans.append(Span(began or end, end, state))
    took = _so_far(began, end, is_over=first.finished_at is not None)
    took += " overall" if len(alike) > 1 and began and first.finished_at else ""
    href, note = f"/runs/{first.id}", wording.short_id(first.id) if len(alike) == 1 else ""
    if filters and len(alike) > 1:
        href = url("/runs", **filters, job_type=first.job_type, state=state)
    if children := sum(run.children for run in alike):
        note += f" with {counted(children, 'child', 'children')}"
    return Row(first.job_type, note, state, spans, took, href, len(alike))
