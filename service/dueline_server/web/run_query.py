"""The filters of the list of runs, as people type them and as the API takes them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from dueline.v1.failure_pb2 import FailureGroup
from dueline.v1.status_pb2 import CANCEL_CAUSE_EXPIRED, JobState
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.times import to_timestamp
from dueline_server.web import forms, wording

# Each word of the menu of states, with the fields of the request that it sets.
STATES: dict[str, dict[str, Any]] = {
    **{wording.state(number): {"state": number} for number in JobState.values() if number},
    "due": {"due": True},
    "scheduled": {"due": False},
    "retrying": {"retrying": True},
    "awaiting signal": {"awaits_signal": True},
    "expired": {"cancel_cause": CANCEL_CAUSE_EXPIRED},
}
# The other parameters are named as the fields of the request.
_TEXTS = (
    *("queue", "job_type", "job_name", "id_contains", "error_contains"),
    *("worker_id", "parent_run_id", "after_run_id", "failure_group", "concurrency_key"),
)
_TIMES = ("finished_from", "finished_before", "end")
_FILTERS = ("state", "tenant_id", "tag", *_TEXTS, *_TIMES)

# One part of a span such as 1h30m. A capital M alone could mean months, and so is not read.
_SPAN_PART = re.compile(
    r"(\d{1,6}(?:\.\d{1,3})?)\s*"
    r"(s(?:ec(?:ond)?s?)?|min(?:ute)?s?|(?-i:m)|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*",
    re.I,
)
_SPAN_AGO = re.compile(rf"-?(?:{_SPAN_PART.pattern}){{1,5}}(?:ago)?", re.I)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TENANT = re.compile(r"-?[0-9]{1,19}")


def filters_in(parameters: Mapping[str, str]) -> dict[str, str]:
    """Every filter, empty if it is not given."""
    typed = {name: parameters.get(name, "") for name in _FILTERS}
    filters = {name: "" if text.isspace() else text for name, text in typed.items()}
    return filters | {"state": filters["state"].strip().lower()}


def request_fields(filters: Mapping[str, str], now: int) -> dict[str, Any]:
    state = filters["state"]
    if state and state not in STATES:
        raise Invalid("state", f"{quoted(state)} is not one of {', '.join(STATES)}")
    return {
        **STATES.get(state, {}),
        "tenant_id": tenant_in(filters["tenant_id"]),
        **({"tags": _tag_in(filters["tag"])} if filters["tag"] else {}),
        **{name: filters[name] for name in _TEXTS if filters[name]},
        **{name: moment_in(name, filters[name], now) for name in _TIMES if filters[name]},
    }


def tenant_in(typed: str) -> int | None:
    if not (tenant := typed.strip()):
        return None
    if not (_TENANT.fullmatch(tenant) and -(2**63) <= int(tenant) < 2**63):
        raise Invalid("tenant_id", f"{quoted(tenant)} is not a tenant's number")
    return int(tenant)


def _tag_in(typed: str) -> dict[str, str]:
    name, equals, value = typed.partition("=")
    if not equals:
        raise Invalid("tag", f"{quoted(typed)} is not NAME=VALUE, such as order=42")
    return {name: value}


def check_fit_for_bulk(filters: Mapping[str, str]) -> None:
    if filters["after_run_id"]:
        raise Invalid("after_run_id", "can select runs only for a list")


def frozen(filters: Mapping[str, str], now: int) -> dict[str, str]:
    """With exact times in place of spans, so that they mean the same when they are posted."""
    moments = {name: moment_in(name, filters[name], now) for name in _TIMES if filters[name]}
    return {**filters, **{name: moment.ToJsonString() for name, moment in moments.items()}}


def url_of_group(group: FailureGroup, state: str, path: str = "/runs") -> str:
    """The group's id alone would do, but the rest lets the search use its indexes."""
    scope = {"job_name": group.job_name, "job_type": group.job_type, "queue": group.queue}
    return forms.url(path, state=state, **scope, failure_group=group.id)


def moment_in(name: str, typed: str, now: int) -> Timestamp:
    """Reads a time as the pages show it, in ISO 8601, or as a span ago. The default zone is UTC."""
    text, moment = typed.strip(), Timestamp()
    try:
        if _SPAN_AGO.fullmatch(text):
            read = _timestamp(now).ToDatetime(UTC)
            for amount, unit in _SPAN_PART.findall(text):
                read -= timedelta(**{_UNITS[unit[0].lower()]: float(amount)})
        else:
            read = datetime.fromisoformat(re.sub(r"\s*UTC$", "", text.upper()))
        moment.FromDatetime(read if read.tzinfo else read.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        cause = "is not a time such as 2027-01-31 03:00 (UTC), or a span ago such as 1h30m or 180d"
        raise Invalid(name, f"{quoted(typed)} {cause}") from None
    return moment


def _timestamp(instant: int) -> Timestamp:
    return to_timestamp(instant) or Timestamp()
