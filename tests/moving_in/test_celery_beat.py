"""`dueline jobs import --celery`."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery
from celery.beat import BeatLazyFunc
from celery.schedules import BaseSchedule, crontab, schedule

from tests.cli.command import environment
from tests.moving_in.imported import from_celery
from tests.support.servers import DUELINE


@pytest.fixture(autouse=True)
def outside_the_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(self, region, days=1, *, full=False):
    raise AssertionError("an import runs no task")


def tidy(*paths):
    raise AssertionError("an import runs no task")


REPORT, TIDY = (f"{__name__}.{each.__name__}" for each in (report, tidy))


def application(entry=None, task_options=None, **settings):
    app = Celery("shop", set_as_current=False, broker="memory://")
    app.task(report, bind=True, shared=False, **task_options or {})
    app.task(tidy, shared=False)
    app.conf.update(settings)
    app.conf.beat_schedule = {
        "job": {"task": REPORT, "schedule": 60, "args": ["eu"], **(entry or {})}
    }
    return app


def test_an_entry_keeps_its_times_zone_arguments_and_beats_defaults():
    first_monday = crontab(0, 9, day_of_week="mon", day_of_month="1-7")
    entry = {"schedule": first_monday, "args": ("eu", 7), "kwargs": {"full": True}}
    imported = from_celery(application(entry, timezone="Europe/Berlin"))
    assert imported.job == {
        "script": "report",
        "cron": "0 9 1-7 * +mon",
        "params": {"region": "eu", "days": 7, "full": True},
        "timezone": "Europe/Berlin",
        "concurrency": 1000,
        "overlap": "buffer-all",
        "max-redeliveries": 0,
        "env": {},
    }
    assert "# next: Mon 2027-04-05T09:00:00+02:00, Mon 2027-05-03T09:00:00+02:00, " in imported.text


@pytest.mark.parametrize(
    ("given", "cron"),
    [
        (30.0, "@every 30s"),
        (timedelta(minutes=90), "@every 1h30m"),
        (schedule(86_400), "@every 1d"),
        (crontab(minute="*/15"), "*/15 * * * *"),
        (crontab(0, "*/3,8-10", "fri-mon"), "0 0,3,6,8-10,12,15,18,21 * * sun,mon,fri,sat"),
        (crontab(0, 0, day_of_month="2-30/2", month_of_year="*/3"), "0 0 2-30/2 jan,apr,jul,oct *"),
    ],
)
def test_schedules_are_written_as_people_would(given, cron):
    assert from_celery(application({"schedule": given})).job["cron"] == cron


def test_a_relative_interval_is_counted_from_local_midnight():
    entry = {"schedule": timedelta(days=1), "relative": True}
    assert "# next: Sat 2027-03-27T00:00:00+05:30" in (
        from_celery(application(entry, timezone="Asia/Kolkata")).text
    )


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_the_queue_is_the_one_that_celery_would_choose():
    def queue(entry=None, task_options=None, **settings):
        return from_celery(application(entry, task_options, **settings)).job.get("queue")

    routes = {"task_routes": {"*.report": {"queue": "routed"}}}
    assert queue() is None
    assert queue(task_default_queue="main") == "main"
    assert queue(**routes) == "routed"
    assert queue(None, {"queue": "own"}, **routes) == "own"
    assert queue({"options": {"queue": "given"}}, {"queue": "own"}, **routes) == "given"


def test_options_become_keys():
    entry = {"schedule": crontab(0), "options": {"expires": 90, "priority": 3}}
    app = application(entry, {"time_limit": 600, "acks_late": True}, beat_cron_starting_deadline=30)
    app.conf.broker_url = "redis://"
    job = from_celery(app).job
    keys = ("start-within", "priority", "timeout", "misfire-window", "max-redeliveries")
    assert list(map(job.get, keys)) == ["1m30s", -3, "10m", "30s", None]
    app.conf.broker_url = "amqp://"
    assert from_celery(app).job["priority"] == 3


def test_a_task_keeps_a_name_that_its_function_would_not_give_it():
    imported = from_celery(application({"task": "reports.send"}, {"name": "reports.send"}))
    assert imported.job["script"] == "reports.send"
    assert "@task(name='reports.send')" in imported.err


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"schedule": 0.5}, "whole number of seconds"),
        ({"schedule": BaseSchedule()}, "is a BaseSchedule"),
        ({"schedule": "0 3 * * *"}, "is a str"),
        ({"schedule": crontab(nowfun=datetime.now)}, "nowfun"),
        ({"schedule": timedelta(minutes=90), "relative": True}, "rounds"),
        ({"args": "eu"}, "a list or a tuple"),
        ({"args": ()}, "missing a required argument: 'region'"),
        ({"args": [datetime.now(UTC)]}, "not JSON"),
        ({"args": [BeatLazyFunc(pytest.fail)]}, "not JSON"),
        ({"task": TIDY}, "*args"),
        ({"task": "elsewhere.send"}, "write them as kwargs"),
        ({"task": "celery.backend_cleanup"}, "Celery's own"),
        ({"options": {"countdown": 5}}, "countdown"),
        ({"options": {"expires": datetime.now(UTC)}}, "number of seconds"),
        ({"options": {"priority": 1}}, "Redis and RabbitMQ"),
        ({"options": {"queue": "app/x"}}, "queue: "),
        ({"kwarg": {}}, "no key 'kwarg'"),
    ],
)
def test_what_cannot_be_carried_over_is_named(entry, cause):
    imported = from_celery(application(entry))
    assert (imported.code, imported.jobs) == (1, {})
    assert "entry 'job': not imported: " in imported.err
    assert cause in imported.err


def test_schedules_kept_elsewhere_are_named():
    imported = from_celery(application(beat_scheduler="redbeat.RedBeatScheduler"))
    assert (imported.code, list(imported.jobs)) == (1, ["job"])
    assert "beat_scheduler: not imported" in imported.err


def test_a_zone_is_never_guessed():
    assert from_celery(application()).job["timezone"] == "UTC"
    assert "leave --timezone out" in from_celery(application(), "--timezone", "Asia/Tokyo").err
    local = application(enable_utc=False)
    assert "--timezone" in from_celery(local).err
    assert from_celery(local, "--timezone", "Asia/Tokyo").job["timezone"] == "Asia/Tokyo"


def test_a_failure_while_schedules_are_added_is_not_swallowed():
    app = application()
    app.on_after_finalize.connect(lambda **_: 1 / 0, weak=False)
    imported = from_celery(app)
    assert (imported.code, imported.text) == (1, "")
    assert "ZeroDivisionError" in imported.err


PROJECT = """\
from celery import Celery

print("starting")
app = Celery("shop", include=["chores"])
app.conf.beat_schedule = {
    "fast": {"task": "chores.ping", "schedule": 0.1},
}

@app.on_after_finalize.connect
def add(sender, **_):
    sender.add_periodic_task(60, sender.signature("chores.ping", ["a"]), name="ping a")
"""
CHORES = "from celery import shared_task\n@shared_task\ndef ping(host='b'): ...\n"


def test_an_application_is_loaded_as_beat_loads_it_and_entries_have_their_lines(tmp_path):
    (tmp_path / "project.py").write_text(PROJECT)
    (tmp_path / "chores.py").write_text(CHORES)
    command = [*DUELINE, "jobs", "import", "--celery", "project", "--owner", "shop"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1
    assert "project.py, line 6: not imported" in done.stderr
    assert "# project.py, line 11: chores.ping" in done.stdout
    assert 'params = { host = "a" }' in done.stdout
    assert "starting" not in done.stdout
