"""What can be set on a job: each is an option of `jobs upsert`, and a key in a file of jobs."""

from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from dueline_cli import setting_kinds as kinds

if TYPE_CHECKING:
    from dueline.v1.job_pb2 import Job


class Setting(NamedTuple):
    key: str
    # The field of Job, with dots between the parts of a nested one.
    field: str
    kind: kinds.Kind
    # What the server makes of it when it is left out, as it is written in a file.
    default: Any = None

    def store(self, job: "Job", given: Any) -> None:
        """Raises ValueError with the cause."""
        self.kind.store(*self._place_in(job), given)

    def clear(self, job: "Job") -> None:
        holder, name = self._place_in(job)
        holder.ClearField(name)

    def value_in(self, job: "Job") -> Any:
        """As it is written in a file; None if the field is not set."""
        holder, name = self._place_in(job)
        has_presence = holder.DESCRIPTOR.fields_by_name[name].has_presence
        is_set = holder.HasField(name) if has_presence else getattr(holder, name)
        return self.kind.written(getattr(holder, name)) if is_set else None

    def _place_in(self, job: "Job") -> tuple[Any, str]:
        *holders, name = self.field.split(".")
        return reduce(getattr, holders, job), name


# In the order of an export. A later one overrides what an earlier one implies.
SETTINGS = [
    Setting("script", "script_name", kinds.Text()),
    Setting("cron", "cron_expr", kinds.Text()),
    Setting("at", "run_once_at", kinds.Time()),
    Setting("on-event", "on_event", kinds.Text()),
    Setting("timezone", "timezone", kinds.Text(), "UTC"),
    Setting("anchor", "anchor_at", kinds.Time()),
    Setting("start", "start_at", kinds.Time()),
    Setting("end", "end_at", kinds.Time()),
    Setting("exclude", "excluded_dates", kinds.Dates()),
    Setting("jitter", "jitter_ms", kinds.Span()),
    Setting("params", "params_json", kinds.Params(), {}),
    Setting("queue", "pool", kinds.Text(), "default"),
    Setting("concurrency", "concurrency", kinds.Count(), 1),
    Setting("overlap", "overlap_policy", kinds.Overlap(), "buffer-one"),
    Setting("catch-up", "misfire_policy.max_catch_up", kinds.Count(), 1),
    Setting("misfire-window", "misfire_policy.max_misfire_window_secs", kinds.MisfireWindow()),
    Setting("run-immediately", "misfire_policy.run_immediately", kinds.FiresInWindow()),
    Setting("timeout", "timeout_ms", kinds.Timeout()),
    Setting("start-within", "start_within_ms", kinds.Span()),
    # These have no defaults here, since the job's task decides any that is left out.
    Setting("retries", "retry_policy.max_retries", kinds.Whole()),
    Setting("retry-delay", "retry_policy.base_delay_ms", kinds.Span()),
    Setting("retry-multiplier", "retry_policy.backoff_multiplier", kinds.Number()),
    Setting("retry-randomization", "retry_policy.backoff_randomization", kinds.Number()),
    Setting("retry-max-delay", "retry_policy.max_delay_ms", kinds.Span()),
    Setting("max-redeliveries", "retry_policy.max_redeliveries", kinds.Whole()),
    Setting("max-children", "parent_limits.max_children", kinds.Whole(), 1_000),
    Setting("max-depth", "parent_limits.max_depth", kinds.Whole(), 10),
    Setting("priority", "priority", kinds.Whole()),
    Setting("weight", "weight", kinds.Count(), 1),
    Setting("tenant", "tenant_id", kinds.Whole()),
    Setting("actor", "actor_json", kinds.Json(), "null"),
    Setting("region", "region", kinds.Text()),
    Setting("label", "placement.labels", kinds.Labels()),
    Setting("concurrency-key", "concurrency_key", kinds.Text()),
    Setting("rate-limit", "rate_limits", kinds.Rates()),
    Setting("tag", "tags", kinds.Labels()),
    Setting("sig-hash", "script_sig_hash", kinds.Text()),
    Setting("alert-after-failures", "alert.after_failures", kinds.Count(), 1),
    Setting("alert-no-success-for", "alert.no_success_for_ms", kinds.Span()),
    Setting("alert-on-output", "alert.on_output", kinds.NestedFlag()),
    Setting("alert-queue", "alert.queue", kinds.Text(), "alerts"),
    Setting("alert", "alert", kinds.Presence()),
    Setting("job-id", "job_id", kinds.Text()),
    Setting("enabled", "enabled", kinds.Flag()),
    Setting("paused", "enabled", kinds.OppositeFlag()),
]
# These are a job's state on one server, and no part of what it does.
_STATE_KEYS = ("job-id", "enabled", "paused")


def definition_of(job: "Job") -> dict[str, Any]:
    """Each setting that a job has, defaults included."""
    values = {setting.key: setting.value_in(job) for setting in SETTINGS}
    # A window implies that its ticks fire, so only the other pairings are worth saying.
    if values["run-immediately"] == bool(values["misfire-window"]):
        values["run-immediately"] = None
    if job.no_timeout:
        values["timeout"] = "0s"
    return {k: value for k, value in values.items() if value is not None and k not in _STATE_KEYS}


def without_defaults(job: "Job") -> dict[str, Any]:
    """The settings that the server would not fill in by itself."""
    values = definition_of(job)
    if is_anchored_at_start(job):
        del values["anchor"]
    defaults = {setting.key: setting.default for setting in SETTINGS}
    if job.on_event:
        defaults |= {"concurrency": None, "overlap": "buffer-all"}
    return {key: value for key, value in values.items() if value != defaults[key]}


def never_chosen(job: "Job") -> set[str]:
    """The keys that hold only the defaults which version 0.1 stored in every job."""
    from dueline_server.domain.retries import Retries

    policy, defaults = job.retry_policy, Retries()._asdict()
    if len(policy.ListFields()) < len(defaults):
        return set()
    unchosen = {name for name, default in defaults.items() if getattr(policy, name) == default}
    keys = {key_of(f"retry_policy.{name}") for name in unchosen}
    return keys | {"timeout"} if job.no_timeout else keys


def is_anchored_at_start(job: "Job") -> bool:
    """The server gives an @every job with a start this anchor, on the next whole second."""
    start, has_both = job.start_at, job.HasField("start_at") and job.HasField("anchor_at")
    return has_both and job.anchor_at.seconds == start.seconds + bool(start.nanos)


def with_unit(field: str, cause: str) -> str:
    """A bound on a span is in milliseconds, which only the name of the server's field says."""
    return f"{cause} ms" if field.endswith("_ms") and cause[-1].isdigit() else cause


def key_of(field: str) -> str:
    """The key for a field that the server names, such as "placement.labels['gpu']"."""
    name = field.partition("[")[0].partition(" ")[0]
    return next((setting.key for setting in SETTINGS if setting.field == name), field)
