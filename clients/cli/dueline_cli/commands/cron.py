"""`dueline cron`."""

from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dueline import UnavailableError
from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, argument, option

if TYPE_CHECKING:
    from google.protobuf.timestamp_pb2 import Timestamp

    from dueline.v1.service_pb2 import PreviewScheduleResponse


def cron(
    server: Server,
    expression: Annotated[str, argument("EXPR", "In quotes, so that the shell leaves * alone.")],
    timezone: Annotated[str, option("timezone", "An IANA zone.", "ZONE")] = "UTC",
    after: Annotated[str | None, option("after", "List times after this.", "TIME")] = None,
    count: Annotated[int, option("count", "How many times.", "N", min=1, max=1_000)] = 5,
    as_json: AsJson = False,
) -> None:
    """Put a cron expression in words, with its next times. Needs no server."""
    start, preview = values.moment("--after", after), None
    if server.address:
        try:
            with server.connect() as client:
                preview = client.preview_schedule(
                    expression, timezone=timezone, after=start, count=count
                )
        except UnavailableError:
            output.note(f"{server.address} did not answer, so this was worked out here")
    if preview is None:
        preview = _preview_here(expression, timezone, start or datetime.now(UTC), count)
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
    expression: str, timezone: str, after: datetime, count: int
) -> "PreviewScheduleResponse":
    from dueline.v1.service_pb2 import PreviewScheduleResponse
    from dueline_server.domain.cron import parse_schedule
    from dueline_server.domain.errors import Invalid
    from dueline_server.domain.times import LATEST, SECOND, to_timestamp
    from dueline_server.domain.timetable import Timetable

    try:
        schedule = parse_schedule(expression, timezone)
    except Invalid as error:
        raise output.CommandError(str(error)) from None
    ticks = Timetable(schedule).between(round(after.timestamp() * SECOND) + 1, LATEST)
    times = filter(None, map(to_timestamp, islice(ticks, count)))
    return PreviewScheduleResponse(times=times, description=schedule.describe())
