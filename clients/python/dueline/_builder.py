"""The fluent way to define a job."""

import copy
import dataclasses
import uuid
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, Self

from dueline._errors import InvalidArgumentError
from dueline._fields import date_texts
from dueline._job import Job
from dueline._keys import RateLimit, tag_texts
from dueline._policies import AlertPolicy, MisfirePolicy, RetryPolicy
from dueline._scripts import Script, TypedScript
from dueline.v1 import job_pb2

# A task's keys and tags depend on the job's params, and so are filled in last.
_KEY_OPTIONS = ("concurrency_key", "concurrency_limit", "ordered", "rate_limits", "tags")


class JobBuilder:
    """Defines a job for a handler or a bare script name. Each step returns the builder.

    Choose a schedule with `cron`, `run_once_at`, `on_event` or `manual`, then pass the builder,
    or the result of `build()`, to `upsert_job`.
    """

    def __init__(self, script: str | Script, job_name: str = "") -> None:
        if isinstance(script, str):
            self._job = Job(job_name, script)
        else:
            self._job = Job(job_name, script.name, script_sig_hash=script.sig_hash)
        self._task = script if isinstance(script, TypedScript) else None
        for name, value in self._task.options.items() if self._task else ():
            if value is not None and name not in _KEY_OPTIONS:
                # Each option of a task has a step of its name, but a job calls its queue a pool.
                getattr(self, "pool" if name == "queue" else name)(value)

    def _set(self, **fields: Any) -> Self:
        for name, value in fields.items():
            setattr(self._job, name, value)
        return self

    def _schedule(self, kind: str, **fields: Any) -> Self:
        unset = dict.fromkeys(("cron_expr", "run_once_at", "on_event"))
        return self._set(schedule_kind=kind, **unset | fields)

    def name(self, job_name: str) -> Self:
        return self._set(job_name=job_name)

    def cron(self, expr: str, *, timezone: str | None = None) -> Self:
        """Fires at each tick: five fields, or six with seconds first, or "@every 90s"."""
        self._schedule("cron", cron_expr=expr)
        return self.timezone(timezone) if timezone else self

    def timezone(self, name: str) -> Self:
        """The IANA zone in which the cron expression is read. Default UTC."""
        return self._set(timezone=name)

    def between(self, start_at: datetime | None = None, end_at: datetime | None = None) -> Self:
        """Keeps a cron job's ticks in [start_at, end_at)."""
        return self._set(start_at=start_at, end_at=end_at)

    def anchor_at(self, first_tick: datetime) -> Self:
        """Counts "@every" from this time. Whole days then keep its time in the job's zone."""
        return self._set(anchor_at=first_tick)

    def excluded_dates(self, dates: Iterable[date | str]) -> Self:
        """Skips the ticks on these dates, which are in the job's zone."""
        return self._set(excluded_dates=date_texts(dates))

    def run_once_at(self, moment: datetime) -> Self:
        return self._schedule("run_once", run_once_at=moment)

    def on_event(self, name: str) -> Self:
        """Fires at each event of this name, with the event's data under the job's params."""
        return self._schedule("event", on_event=name)

    def manual(self) -> Self:
        """Fires only through `run_now`."""
        return self._schedule("manual")

    def params(self, params: Any = None, /, **named: Any) -> Self:
        """The handler's arguments: a dataclass, or a mapping and keywords."""
        if named or params is None:
            params = {**(params or {}), **named}
        return self._set(params_json=params)

    def actor(self, actor: Any) -> Self:
        """Any JSON value saying on whose behalf the runs act."""
        return self._set(actor_json=actor)

    def pool(self, queue: str) -> Self:
        return self._set(pool=queue)

    def region(self, region: str) -> Self:
        return self._set(region=region)

    def placement(self, labels: Mapping[str, str]) -> Self:
        """Labels that a worker must have."""
        return self._set(placement_json={"labels": dict(labels)})

    def concurrency(self, runs: int) -> Self:
        return self._set(concurrency=runs)

    def concurrency_key(self, key: str) -> Self:
        """A lock that its runs share with other jobs and runs of this key, one at a time."""
        return self._set(concurrency_key=key)

    def rate_limits(self, rates: Iterable[RateLimit]) -> Self:
        return self._set(rate_limits=list(rates))

    def tags(self, tags: Mapping[str, str | int]) -> Self:
        return self._set(tags=tag_texts(tags))

    def overlap_policy(self, policy: str) -> Self:
        """One of "buffer_one" (the default), "skip", "buffer_all" and "replace"."""
        return self._set(overlap_policy=policy)

    def timeout_ms(self, timeout_ms: int) -> Self:
        return self._set(timeout_ms=timeout_ms)

    def start_within_ms(self, start_within_ms: int) -> Self:
        """Cancels a run whose first try has not started this long after it came due."""
        return self._set(start_within_ms=start_within_ms)

    def retry_policy(self, policy: RetryPolicy) -> Self:
        self._job.set_retry_policy(policy)
        return self

    def misfire_policy(self, policy: MisfirePolicy) -> Self:
        self._job.set_misfire_policy(policy)
        return self

    def parent_limits(
        self, *, max_children: int | None = None, max_depth: int | None = None
    ) -> Self:
        return self._set(parent_limits_json={"max_children": max_children, "max_depth": max_depth})

    def alert(self, policy: AlertPolicy | None = None, /, **settings: Any) -> Self:
        """Alerts when the job's health changes. Takes an `AlertPolicy`, or its fields."""
        return self._set(alert=dataclasses.replace(policy or AlertPolicy(), **settings))

    def priority(self, priority: int) -> Self:
        return self._set(priority=priority)

    def weight(self, weight: int) -> Self:
        return self._set(weight=weight)

    def tenant_id(self, tenant_id: int) -> Self:
        return self._set(tenant_id=tenant_id)

    def jitter_ms(self, jitter_ms: int) -> Self:
        return self._set(jitter_ms=jitter_ms)

    def disabled(self, disabled: bool = True) -> Self:
        """Pauses the job, or with False resumes it. Without this step a pause is left as it is."""
        return self._set(enabled=not disabled)

    def build(self) -> Job:
        """A new job with an id of its own, so that one builder can serve as a template."""
        return self._completed(copy.deepcopy(self._job))

    def to_proto(self) -> job_pb2.Job:
        # A message shares nothing with its job, so the dear deep copy is not needed.
        return self._completed(copy.copy(self._job)).to_proto()

    def _completed(self, job: Job) -> Job:
        if not job.job_name:
            raise InvalidArgumentError("job_name: is required; call name() on the builder")
        if self._task:
            _add_keys(job, self._task._options_for(job.params_json))
            is_partial = bool(job.on_event)
            job.params_json = self._task._dump_arguments(job.params_json, is_partial=is_partial)
        job._fill_in_event_defaults()
        job.job_id = str(uuid.uuid4())
        return job


def _add_keys(job: Job, of_task: Mapping[str, Any]) -> None:
    if not job.concurrency_key:
        if of_task.get("ordered") or (of_task.get("concurrency_limit") or 1) > 1:
            raise InvalidArgumentError(
                f"concurrency_key: a job's key is a plain lock, but {job.script_name} has "
                "`ordered` or a `concurrency_limit`; give the job its own concurrency_key()"
            )
        job.concurrency_key = of_task.get("concurrency_key")
    job.rate_limits = job.rate_limits or of_task.get("rate_limits") or []
    job.tags = {**(of_task.get("tags") or {}), **job.tags}
