"""Reads the beat schedule of a Celery application. No task is called or sent."""

import inspect
import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from dueline_cli import setting_kinds, words
from dueline_cli.importers.celery_app import load_app, places_of
from dueline_cli.importers.celery_schedules import schedule_keys
from dueline_cli.importers.entries import (
    UNLIMITED_CONCURRENCY,
    Entry,
    NotCarried,
    Source,
    checked_zone,
)
from dueline_cli.output import CommandError

_ENTRY_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative"}
_CARRIED_OPTIONS = ("queue", "expires", "priority", "time_limit", "soft_time_limit")
# These are about the broker or the result's store, and change nothing that a task does.
_TRANSPORT_OPTIONS = {
    "compression",
    "delivery_mode",
    "ignore_result",
    "retry",
    "retry_policy",
    "serializer",
    "shadow",
}
_OWN_SCHEDULERS = ("celery.beat:PersistentScheduler", "celery.beat:Scheduler")
_CELERYS_QUEUE = "celery"
_REASONS = {
    "concurrency": "Beat sends a task even if the last one has not finished.",
    "max-redeliveries": "Celery loses a task with its worker. Remove this to have it run again.",
}


def read_beat(name: str, timezone: str | None, now: datetime) -> Source:
    """`timezone` is the host's, for an application that follows local time."""
    app = load_app(name)
    reader = _Reader(app, _zone_of(app, timezone), now)
    schedule = {str(key): value for key, value in (app.conf.beat_schedule or {}).items()}
    places = places_of(schedule.keys())
    entries = [reader.entry(key, value, places.get(key)) for key, value in schedule.items()]
    entries += _other_schedules(app)
    if not entries:
        raise CommandError(f"{name} has no beat schedule")
    return Source(name, entries, list(_advice(entries)), _REASONS)


def _zone_of(app: Any, given: str | None) -> str:
    if not (app.conf.timezone or app.conf.enable_utc):
        if given is None:
            raise CommandError(
                "the application has no timezone and enable_utc is off, so it follows its "
                "machine's zone; give that, as in --timezone Europe/Berlin"
            )
        return given
    try:
        zone = checked_zone(str(app.conf.timezone or "UTC"))
    except NotCarried as refusal:
        raise CommandError(f"the application's timezone: {refusal}") from None
    if given not in (None, zone):
        raise CommandError(f"beat reads this schedule in {zone}, not {given}; leave --timezone out")
    return zone


def _other_schedules(app: Any) -> Iterator[Entry]:
    scheduler = str(app.conf.beat_scheduler)
    fault = "schedules in its own store are not read; add those to the file by hand"
    if scheduler.replace("celery.beat.", "celery.beat:") not in _OWN_SCHEDULERS:
        yield Entry("beat_scheduler", scheduler, fault=f"this scheduler's {fault}")
    elif "django_celery_beat" in _installed_django_apps():
        yield Entry("INSTALLED_APPS", "django_celery_beat", fault=f"django_celery_beat's {fault}")


def _installed_django_apps() -> list[str]:
    """`celery beat --scheduler` can choose a scheduler that the settings do not name."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return list(settings.INSTALLED_APPS) if settings is not None and settings.configured else []


def _advice(entries: list[Entry]) -> Iterator[str]:
    tables = [entry.table for entry in entries if not entry.fault]
    queues = sorted({table.get("queue", "default") for table in tables})
    flags = "".join(f" --queue {shlex.quote(queue)}" for queue in queues if queues != ["default"])
    yield (
        "Make each script a Dueline task, and sync this file. Then stop beat, and keep this "
        f"running:\ndueline work MODULE{flags} --capacity 10"
    )
    if any(table["cron"].startswith("@every") and "anchor" not in table for table in tables):
        yield "Beat counts an interval from when it first started. To choose the times, set anchor."
    if any(table["timezone"] != "UTC" and not table["cron"].startswith("@") for table in tables):
        yield (
            "A time that the clocks skip fires as they change, where beat is up to an hour later. "
            "A job for every hour follows real time, where beat pauses for a repeated hour."
        )


class _Reader:
    def __init__(self, app: Any, zone: str, now: datetime) -> None:
        self._app = app
        self._zone = zone
        self._now = now
        self._tasks = {k: task for k, task in app.tasks.items() if not k.startswith("celery.")}
        self._uses_of_name = Counter(task.__name__ for task in self._tasks.values())

    def entry(self, name: str, given: Any, place: str | None) -> Entry:
        entry = Entry(place or f"entry {words.excerpt(name)!r}", "", name.strip())
        try:
            if not (isinstance(given, Mapping) and given.keys() >= {"task", "schedule"}):
                raise NotCarried("it needs a task and a schedule")
            entry.text = f"{given['task']} at {given['schedule']!r}"
            if unknown := given.keys() - _ENTRY_KEYS:
                raise NotCarried(f"beat has no key {min(map(repr, unknown))}; remove it")
            entry.table = self._job(given, entry.warnings)
        except NotCarried as refusal:
            entry.fault = str(refusal)
        except Exception as error:
            # Celery's router, and the application's own, may raise anything.
            entry.fault = f"Celery could not send it: {type(error).__name__}: {error}"
        return entry

    def _job(self, given: Mapping[str, Any], warnings: list[str]) -> dict[str, Any]:
        name, args, kwargs = given["task"], given.get("args") or (), given.get("kwargs") or {}
        if not isinstance(name, str):
            raise NotCarried("its task must be a task's name")
        if name.startswith("celery."):
            raise NotCarried(f"{name} is Celery's own task; remove this entry")
        if not (isinstance(args, list | tuple) and isinstance(kwargs, Mapping)):
            raise NotCarried(
                "its args must be a list or a tuple, as in (5,), and its kwargs a dict"
            )
        task = self._tasks.get(name)
        table = {"script": self._script(name, warnings)}
        table |= schedule_keys(
            given["schedule"], given.get("relative", False), self._zone, self._now
        )
        options = self._options(name, args, kwargs, given.get("options") or {})
        deadline = self._app.conf.get("beat_cron_starting_deadline")
        is_redelivered = task.acks_late if task else self._app.conf.task_acks_late
        keys = table | {
            "params": _params(task, args, kwargs),
            "timezone": self._zone,
            "queue": None if options["queue"] == _CELERYS_QUEUE else options["queue"],
            "priority": self._priority(options.get("priority")),
            "start-within": _span("expires", options.get("expires")),
            "timeout": _span(
                "time limit", options.get("time_limit") or options.get("soft_time_limit")
            ),
            "misfire-window": None
            if table["cron"].startswith("@")
            else _span("deadline", deadline),
            "concurrency": UNLIMITED_CONCURRENCY,
            "overlap": "buffer-all",
            "max-redeliveries": None if is_redelivered else 0,
        }
        if options.get("soft_time_limit"):
            warnings.append(
                "nothing is raised in a task at its soft_time_limit; it has one timeout"
            )
        if getattr(task, "autoretry_for", None):
            warnings.append("its task has autoretry_for; give the Dueline task a retry_policy")
        if getattr(task, "rate_limit", None):
            warnings.append("its task has a rate_limit; set one with `dueline queues update`")
        return {key: value for key, value in keys.items() if value is not None}

    def _script(self, name: str, warnings: list[str]) -> str:
        """A Dueline task is named after its function alone, unless it is given a name."""
        task = self._tasks.get(name)
        if task is None:
            why = "the application has no such task, so its own options are unknown"
        elif name != self._app.gen_task_name(task.__name__, task.__module__):
            why = "its task has a name of its own"
        elif self._uses_of_name[task.__name__] > 1:
            why = f"two tasks' functions are named {task.__name__}"
        else:
            return str(task.__name__)
        warnings.append(f"{why}; declare it with @task(name={name!r})")
        return name

    def _options(self, name: str, args: Any, kwargs: Any, own: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the message would be sent with: the entry's, the task's and its route's."""
        if unknown := own.keys() - {*_CARRIED_OPTIONS, *_TRANSPORT_OPTIONS}:
            named = ", ".join(sorted(map(str, unknown)))
            raise NotCarried(
                f"a job has nothing like the option {named}; remove it, or do it in the task"
            )
        task = self._tasks.get(name)
        options = {key: getattr(task, key, None) for key in _CARRIED_OPTIONS} | dict(own)
        options = {key: value for key, value in options.items() if value is not None}
        routed = dict(self._app.amqp.router.route(options, name, args, kwargs, task))
        has_exchange = getattr(task, "exchange", None) or getattr(task, "routing_key", None)
        if "queue" not in routed or (has_exchange and "queue" not in options):
            raise NotCarried("it is routed by an exchange; name its queue in its options")
        return routed | {"queue": routed["queue"].name}

    def _priority(self, priority: Any) -> int | None:
        if not priority:
            return None
        scheme = str(self._app.conf.broker_write_url or self._app.conf.broker_url or "amqp")
        if scheme.startswith(("redis", "sentinel", "valkey")):
            # There 0 goes first, and is the default.
            return -int(priority)
        if "amqp" in scheme.partition(":")[0]:
            return int(priority)
        raise NotCarried("what its priority means is known only for Redis and RabbitMQ; remove it")


def _params(task: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """A job's arguments all have names, which the task's signature gives."""
    named = dict(kwargs)
    if task is None and args:
        raise NotCarried("the application has no such task to name its args; write them as kwargs")
    if task is not None:
        signature = inspect.signature(task.run)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise NotCarried(f"its arguments do not fit its task: {error}") from None
        names = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        if len(args) > len(names):
            raise NotCarried("its task takes *args, which have no names; make them one parameter")
        named = dict(zip(names, args, strict=False)) | named
    try:
        text = json.dumps(named, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        cause = (
            f"its arguments are not JSON ({error}); pass text, or work the value out in the task"
        )
        raise NotCarried(cause) from None
    return setting_kinds.Params().written(text) if named else None


def _span(what: str, seconds: Any) -> str | None:
    if not seconds:
        return None
    if type(seconds) not in (int, float) or seconds < 0:
        raise NotCarried(f"its {what} must be a number of seconds")
    return words.span(max(round(seconds * 1_000), 1))
