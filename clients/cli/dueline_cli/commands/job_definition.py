"""The options of `dueline jobs upsert` and `update`, and the job that they describe."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dueline_cli import setting_kinds, values
from dueline_cli.commands.run_settings import RunSettings
from dueline_cli.job_settings import (
    SETTINGS,
    Setting,
    is_anchored_at_start,
    never_chosen,
    without_defaults,
)
from dueline_cli.options import option
from dueline_cli.output import CommandError

if TYPE_CHECKING:
    from dueline.v1.job_pb2 import Job

Anchor = Annotated[str | None, option("anchor", "The first tick of an @every schedule.", "TIME")]
Exclude = Annotated[
    list[str] | None, option("exclude", "Skip the ticks on this date; repeatable.", "YYYY-MM-DD")
]


@dataclass(frozen=True)
class _JobSettings:
    script: Annotated[
        str | None, option("script", "The handler, which is each run's type.", "NAME")
    ] = None
    cron: Annotated[str | None, option("cron", "Fire at each tick of this.", "EXPR")] = None
    at: Annotated[str | None, option("at", "Fire once, at this time.", "TIME")] = None
    on_event: Annotated[
        str | None, option("on-event", "Fire at each event of this name.", "NAME")
    ] = None
    timezone: Annotated[str | None, option("timezone", "For --cron.  [default: UTC]", "ZONE")] = (
        None
    )
    anchor: Anchor = None
    start: Annotated[str | None, option("start", "No ticks before this.", "TIME")] = None
    end: Annotated[str | None, option("end", "No ticks from this on.", "TIME")] = None
    exclude: Exclude = None
    jitter: Annotated[str | None, option("jitter", "Delay each run by up to this.", "SPAN")] = None
    params: Annotated[
        str | None, option("params", "Each run's data; - reads standard input.", "JSON")
    ] = None
    concurrency: Annotated[int | None, option("concurrency", "Most runs at once.", "N")] = None
    overlap: Annotated[
        str | None, option("overlap", "buffer-one, skip, buffer-all or replace.", "POLICY")
    ] = None
    catch_up: Annotated[int | None, option("catch-up", "Most missed ticks to fire.", "N")] = None
    misfire_window: Annotated[
        str | None, option("misfire-window", "Skip missed ticks later than this.", "SPAN")
    ] = None
    run_immediately: Annotated[
        bool | None,
        option("run-immediately/--no-run-immediately", "Whether ticks inside that window fire."),
    ] = None
    retry_multiplier: Annotated[
        float | None, option("retry-multiplier", "Each delay is this times the last.", "X")
    ] = None
    retry_randomization: Annotated[
        float | None, option("retry-randomization", "Stretch a delay by up to this part.", "X")
    ] = None
    retry_max_delay: Annotated[
        str | None, option("retry-max-delay", "The longest delay before a retry.", "SPAN")
    ] = None
    max_redeliveries: Annotated[
        int | None, option("max-redeliveries", "Tries after lost leases; 0 is at most once.", "N")
    ] = None
    max_children: Annotated[int | None, option("max-children", "Most children of a run.", "N")] = (
        None
    )
    max_depth: Annotated[int | None, option("max-depth", "Most generations below a run.", "N")] = (
        None
    )
    concurrency_key: Annotated[
        str | None, option("concurrency-key", "A lock shared with other jobs and runs.", "KEY")
    ] = None
    sig_hash: Annotated[
        str | None, option("sig-hash", "Only workers whose handler has this signature.", "HASH")
    ] = None
    alert: Annotated[
        bool | None,
        option("alert/--no-alert", "Add an alert run when health changes; --alert-* imply it."),
    ] = None
    alert_after_failures: Annotated[
        int | None, option("alert-after-failures", "Failing after this many in a row.", "N")
    ] = None
    alert_no_success_for: Annotated[
        str | None,
        option("alert-no-success-for", "Overdue after this long with no success.", "SPAN"),
    ] = None
    alert_on_output: Annotated[
        bool | None,
        option(
            "alert-on-output/--no-alert-on-output", "Alert with what each run printed, if anything."
        ),
    ] = None
    alert_queue: Annotated[
        str | None, option("alert-queue", "The queue of its alerts.  [default: alerts]", "NAME")
    ] = None
    job_id: Annotated[str | None, option("job-id", "Its id, if the job is new.", "UUID")] = None
    enabled: Annotated[
        bool | None, option("enabled/--paused", "With neither, a pause stays as it is.")
    ] = None


@dataclass(frozen=True)
class Definition(RunSettings, _JobSettings):
    def applied_to(self, base: "Job") -> "Job":
        """A copy of a job, with each option that was given in place of what the job had."""
        job = copy.deepcopy(base)
        if (self.cron, self.start) != (None, None) and is_anchored_at_start(job):
            job.ClearField("anchor_at")
        if replaced := self._replaced_schedule_keys():
            job.ClearField("schedule_kind")
            # A default of one kind of job would be a choice in the other.
            if bool(self.on_event) != bool(base.on_event):
                replaced |= {"concurrency", "overlap"} - without_defaults(base).keys()
            for setting in SETTINGS:
                if setting.key in replaced:
                    setting.clear(job)
        for setting in SETTINGS:
            self._store(setting, job)
        return job

    def left_out_of(self, stored: "Job") -> list[str]:
        """The options that a stored job has, and on which these are silent."""
        decided = self._replaced_schedule_keys() | never_chosen(stored)
        decided |= {setting.key for setting in SETTINGS if self._given(setting) is not None}
        alert_keys = {setting.key for setting in SETTINGS if setting.key.startswith("alert")}
        if self.alert is False:
            decided |= alert_keys
        elif decided & alert_keys:
            decided.add("alert")
        return [f"--{key}" for key in without_defaults(stored) if key not in decided]

    def _replaced_schedule_keys(self) -> set[str]:
        if (self.at, self.on_event) != (None, None):
            return {"cron", "at", "on-event", "anchor", "start", "end", "exclude"}
        return set() if self.cron is None else {"cron", "at", "on-event"}

    def _given(self, setting: Setting) -> Any:
        given = getattr(self, setting.key.replace("-", "_"), None)
        return None if given == [] else given

    def _store(self, setting: Setting, job: "Job") -> None:
        option_name = f"--{setting.key}"
        if (given := self._given(setting)) is None:
            return
        # Unlike a file, an option may be a relative time, or stand for standard input.
        if isinstance(setting.kind, setting_kinds.Time):
            given = values.moment(option_name, given)
        elif isinstance(setting.kind, setting_kinds.Json):
            given = values.json_text(option_name, given)
        try:
            setting.store(job, given)
        except setting_kinds.OutOfRange as error:
            raise CommandError(f"{option_name}: {error}") from None
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=option_name) from None
