"""APScheduler on asyncio, with its jobs in SQLite: WAL and a sync at each commit, as Dueline's."""

from datetime import UTC, datetime

import sqlalchemy as sa
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore  # type: ignore[import-untyped]
from apscheduler.schedulers.asyncio import AsyncIOScheduler  # type: ignore[import-untyped]

from benchmarks.clients.adapter import OnStart


async def noop(n: int) -> None:
    """A stored job names its function, which must be at the top of a module."""
    Adapter.on_start(n)


class Adapter:
    on_start: OnStart

    async def connect(self, target: str, install: bool) -> None:
        self._engine = sa.create_engine(f"sqlite:///{target}", poolclass=sa.StaticPool)
        self._pragma("journal_mode = WAL")
        self._scheduler = AsyncIOScheduler(
            jobstores={"default": SQLAlchemyJobStore(engine=self._engine)},
            # By default it drops a job that it reaches more than a second late.
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )
        self._scheduler.start(paused=True)

    def _pragma(self, setting: str) -> None:
        with self._engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA {setting}")

    async def schedule(self, jobs: int, due: datetime, on_start: OnStart) -> None:
        Adapter.on_start = on_start
        # Registering is off the clock.
        self._pragma("synchronous = OFF")
        for n in range(jobs):
            self._scheduler.add_job(noop, "cron", [n], minute=due.minute, second=due.second)
        self._pragma("synchronous = FULL")
        self._scheduler.resume()
