"""Values as people read them on a page."""

import re
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

from google.protobuf.timestamp_pb2 import Timestamp
from markupsafe import Markup, escape

from dueline.v1 import job_pb2, status_pb2
from dueline.v1.service_pb2 import CancelRunResponse, CancelRunsResponse
from dueline_server.domain.errors import Invalid, Refusal
from dueline_server.domain.times import (
    MILLISECOND,
    SECOND,
    from_timestamp,
    instant_in_words,
    span_in_words,
)
from dueline_server.domain.timetable import Timetable
from dueline_server.domain.words import counted, enum_word
from dueline_server.domain.zones import find_zone

_QUOTED_NAME = re.compile(r"`([^`]+)`")
_INSTANT_OR_ID = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ|(?P<run_id>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
)
# Control sequences such as colours, commands such as links, and the shorter escapes of ECMA-48.
_TERMINAL_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])"
)
_SECONDS_IN = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))

# What the pages call the fields of the API.
LABELS = {
    "after_run_id": "Earlier run",
    "concurrency_key": "Concurrency key",
    "data_json": "Data",
    "end": "Added before",
    "error_contains": "Error",
    "failure_group": "Group of failures",
    "finished_before": "Finished before",
    "finished_from": "Finished from",
    "id_contains": "Id",
    "job_name": "Job",
    "job_type": "Type",
    "tag": "Tag",
    "tags": "Tag",
    "name_contains": "Name",
    "name_prefix": "Start of the name",
    "page_token": "Page",
    "parent_run_id": "Parent",
    "run_id": "Run",
    "tenant_id": "Tenant",
    "worker_id": "Worker",
}
_LEADING_FIELD = re.compile(r"^([a-z_]+): ")


def label(field: str) -> str:
    return LABELS.get(field) or field.replace("_", " ").capitalize()


def refusal(refused: Refusal) -> str:
    """Its message, with the field at fault named as the pages name it."""
    return _LEADING_FIELD.sub(lambda match: f"{label(match[1])}: ", str(refused))


def without_escapes(text: str) -> str:
    """Drops what a program wrote for a terminal, which a page would show as noise."""
    return _TERMINAL_ESCAPE.sub("", text)


def state(number: int) -> str:
    return enum_word(status_pb2.JobState, number)


def standing(run: status_pb2.JobStatus) -> str:
    """A run's state, or a more exact word where there is one."""
    if run.undo_state and not run.HasField("finished_at"):
        return "undoing"
    if run.cancel_requested:
        return "cancelling"
    if run.cancel_cause == status_pb2.CANCEL_CAUSE_EXPIRED:
        return "expired"
    return "awaiting signal" if run.awaited_signal else state(run.state)


def is_undone(run: status_pb2.JobStatus) -> bool:
    return run.undo_state == status_pb2.UNDO_STATE_UNDONE


def short_id(run_id: str) -> str:
    """The end of an id, since time-ordered ids begin alike."""
    return f"…{run_id[-8:]}"


def _instant(moment: Timestamp | int) -> int:
    return moment if isinstance(moment, int) else from_timestamp(moment)


def utc(moment: Timestamp | int) -> str:
    return instant_in_words(_instant(moment)).replace("T", " ").replace("Z", " UTC")


def in_zone(moment: Timestamp | int, timezone: str) -> str:
    """As the clocks of a job's zone show it, since its schedule is worded by them."""
    try:
        zone = find_zone(timezone)
        local = zone.wall_clock_at(_instant(moment) // SECOND)
    except (Invalid, OverflowError):
        # The zone has been dropped, or the moment is past the year 9999 there.
        return utc(moment)
    return f"{local} {zone.name}"


def relative(moment: Timestamp | int, now: int) -> str:
    ahead = _instant(moment) - now
    if abs(ahead) < 1_000 * MILLISECOND:
        return "now"
    return f"in {span_in_words(ahead)}" if ahead > 0 else f"{span_in_words(-ahead)} ago"


def between(start: Timestamp, end: Timestamp | int) -> str:
    return duration(_instant(end) - from_timestamp(start))


def duration(span: int) -> str:
    """A measured time, more exact than `span_in_words`: "25 ms", "7.2 s" or "2 min 30 s"."""
    if (in_ms := round(max(span, 0) / MILLISECOND)) < 1_000:
        return f"{in_ms} ms" if in_ms else "< 1 ms"
    if in_ms < 100_000:
        return f"{round(in_ms / 1_000, 1):g} s"
    seconds = round(in_ms / 1_000)
    (unit, size), (lesser, lesser_size) = next(
        pair for pair in pairwise(_SECONDS_IN) if seconds >= pair[0][1]
    )
    rest = seconds % size // lesser_size
    return f"{seconds // size:,} {unit}" + (f" {rest} {lesser}" if rest else "")


def milliseconds(span_ms: int) -> str:
    return span_in_words(span_ms * MILLISECOND)


def number(count: int) -> str:
    return f"{count:,}"


def progress(reported: status_pb2.Progress) -> str:
    if not reported.total:
        return f"{_amount(reported.done)} done"
    # Rounded down, so that 100% means all.
    # In decimal, since 0.29 as a float is a little less than that.
    percent = int(100 * min(Decimal(str(reported.done)) / Decimal(str(reported.total)), Decimal(1)))
    return f"{percent}%, {_amount(reported.done)} of {_amount(reported.total)}"


def _amount(value: float) -> str:
    return f"{value:,.12g}" if value >= 1_000 else f"{value:.4g}"


def compact(count: int) -> str:
    for size, suffix in ((10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return str(count)


def sentence(message: str) -> Markup:
    """Sets what the server put in backticks as code."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if position % 2 else part
        for position, part in enumerate(_QUOTED_NAME.split(message))
    )


def explanation(message: str, timezone: str) -> Markup:
    """As `sentence`, with times in a job's zone and ids as links. Names are left as they are."""

    def dressed(match: re.Match[str]) -> str:
        if run_id := match["run_id"]:
            return Markup('<a href="/runs/{}"><code>{}</code></a>').format(run_id, short_id(run_id))
        try:
            instant = int(datetime.fromisoformat(match[0]).timestamp()) * SECOND
        except ValueError:
            return match[0]
        return escape(in_zone(instant, timezone))

    return Markup().join(
        Markup("<code>{}</code>").format(part)
        if position % 2
        else Markup(_INSTANT_OR_ID.sub(dressed, str(escape(part))))
        for position, part in enumerate(_QUOTED_NAME.split(message))
    )


def schedule(job: job_pb2.Job) -> str:
    if job.schedule_kind == job_pb2.SCHEDULE_KIND_RUN_ONCE:
        return f"Once, at {in_zone(job.run_once_at, job.timezone)}"
    if job.on_event:
        return f"At each event {job.on_event}"
    if job.schedule_kind == job_pb2.SCHEDULE_KIND_MANUAL:
        return "Only when asked"
    try:
        return Timetable.of(job).describe()
    except Invalid as error:
        return f"Cannot be evaluated ({error})"


def other_runs(preview: CancelRunResponse | CancelRunsResponse) -> str:
    return "at least " * preview.other_runs_is_partial + counted(preview.other_runs, "other run")
