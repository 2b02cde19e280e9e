"""`dueline cron`."""

from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dueline import UnavailableError
from dueline_cli import output, setting_kinds, values, words
from dueline_cli.commands.job_definition import Anchor, Exclude
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, argument, option

if TYPE_CHECKING:
    from google.protobuf.timestamp_pb2 import Timestamp

    from dueline.v1.service_pb2 import PreviewScheduleResponse


def cron(
    server: Server,
    expression: Annotated[str, argument("EXPR", "In quotes, so that the shell leaves * alone.")],
    timezone: Annotated[str, option("timezone", "An IANA zone.", "ZONE")] = "UTC",
    anchor: Anchor = None,
    exclude: Exclude = None,
    after: Annotated[str | None, option("after", "List times after this.", "TIME")] = None,
    count: Annotated[int, option("count", "How many times.", "N", min=1, max=1_000)] = 5,
    as_json: AsJson = False,
) -> None:
    """Put a cron expression in words, with its next times. Needs no server."""
    start, preview = values.moment("--after", after), None
    settings: dict[str, Any] = {
        "timezone": timezone,
        "anchor_at": values.moment("--anchor", anchor),
        "excluded_dates": setting_kinds.Dates().read(exclude or []),
        "count": count,
    }
    if server.address:
        try:
            with server.connect() as client:
                preview = client.preview_schedule(expression, after=start, **settings)
        except UnavailableError:
            output.note(f"{server.address} did not answer, so this was worked out here")
    if preview is None:
        preview = _preview_here(expression, start, **settings)
    if preview.warnings:
        # A job could not be given this expression either.
        raise output.CommandError("; ".join(preview.warnings))
    if as_json:
        return output.say_json(preview)
    output.say(preview.description)
    for tick in preview.times:
        output.say(f"  {tick_in_zone(tick, timezone)}")


def tick_in_zone(tick: "Timestamp", timezone: str) -> str:
    """Such as "Mon 2027-01-04T09:00:00+01:00"."""
    moment = tick.ToDatetime(UTC)
    try:
        zone: tzinfo = ZoneInfo(timezone.strip() or "UTC")
        return f"{moment.astimezone(zone):%a} {words.instant(moment, zone)}"
    except (ZoneInfoNotFoundError, ValueError, OverflowError):
        # The server knows zones and spellings that this host may not. The instant is the same.
        return f"{moment:%a} {words.instant(moment)}"


def _preview_here(
    expression: str, after: datetime | None, **settings: Any
) -> "PreviewScheduleResponse":
    from dueline._fields import build
    from dueline.v1.service_pb2 import PreviewScheduleRequest
    from dueline_server.domain.errors import Invalid
    from dueline_server.domain.previews import preview
    from dueline_server.domain.times import SECOND

    request = build(PreviewScheduleRequest, cron_expr=expression, **settings)
    try:
        return preview(request, round((after or datetime.now(UTC)).timestamp() * SECOND))
    except Invalid as error:
        raise output.CommandError(str(error)) from None
