"""Runs `dueline jobs import`, and reads what it printed as a sync would."""

import sys
import tomllib
from itertools import count, takewhile
from types import ModuleType
from typing import NamedTuple
from unittest import mock

from dueline_server.domain.cron.schedule import parse_schedule
from tests.cli.command import Cli

AFTER = "2027-03-26T12:00Z"


class Imported(NamedTuple):
    code: int
    text: str
    err: str

    @property
    def jobs(self):
        """Each job's keys by its name, with the file's defaults filled in."""
        document = tomllib.loads(self.text)
        defaults = document.get("defaults", {})
        return {
            name: defaults | keys | {"env": defaults.get("env", {}) | keys.get("env", {})}
            for name, keys in document.get("jobs", {}).items()
        }

    @property
    def job(self):
        assert self.code == 0, self.err
        [only] = self.jobs.values()
        return only


def import_jobs(*arguments, **options):
    flags = ("--owner", "shop", "--after", AFTER)
    return Imported(*Cli().attempt("jobs", "import", *arguments, *flags, **options))


def from_crontab(text, *flags, zone="UTC"):
    zone_flags = ("--timezone", zone) if zone else ()
    return import_jobs("-", *zone_flags, *(flags or ["--no-system"]), stdin=text.encode())


def from_celery(app, *flags):
    module = ModuleType("beat_under_test")
    module.app = app
    sys.modules[module.__name__] = module
    try:
        with mock.patch.object(sys, "path", list(sys.path)):
            return import_jobs("--celery", f"{module.__name__}:app", *flags)
    finally:
        del sys.modules[module.__name__]


def ticks_of(job, start, end):
    """The seconds from `start` to `end` at which the server would fire a job."""
    schedule, at = parse_schedule(job["cron"], job["timezone"]), start - 1
    ticks = (at := schedule.next_after(at * 1_000_000) // 1_000_000 for _ in count())
    return list(takewhile(lambda tick: tick <= end, ticks))
