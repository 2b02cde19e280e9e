"""Says when a schedule would fire, for the server and for the command that needs none."""

from itertools import islice

from dueline.v1.job_pb2 import Job
from dueline.v1.service_pb2 import PreviewScheduleRequest, PreviewScheduleResponse
from dueline_server.domain import limits
from dueline_server.domain.jobs import CRON, checked_schedule
from dueline_server.domain.times import LATEST, to_timestamp
from dueline_server.domain.timetable import Timetable

_DEFAULT_COUNT = 5
_MAX_COUNT = 1_000


def preview(request: PreviewScheduleRequest, after: int) -> PreviewScheduleResponse:
    count = min(limits.check_range("count", request.count, 0) or _DEFAULT_COUNT, _MAX_COUNT)
    job = checked_schedule(
        Job(
            schedule_kind=CRON,
            cron_expr=request.cron_expr,
            timezone=request.timezone,
            anchor_at=request.anchor_at if request.HasField("anchor_at") else None,
            excluded_dates=request.excluded_dates,
        )
    )
    timetable = Timetable.of(job)
    times = filter(None, map(to_timestamp, islice(timetable.between(after + 1, LATEST), count)))
    return PreviewScheduleResponse(
        times=times, description=timetable.describe(), warnings=timetable.warnings
    )
