"""What the database holds now. Every server of a cluster reports the same."""

from collections import Counter

from dueline_server.domain import health
from dueline_server.domain.times import SECOND
from dueline_server.store import inbox, queues
from dueline_server.store.cluster import presence
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import overview
from dueline_server.telemetry.readings import OTHER, Numbers, Reading

# Each queue is 9 series, and each job 1 or 2.
MAX_QUEUES = 200
MAX_JOBS = 10_000

_STATES = ("scheduled", "blocked", "ready", "running", "failed")


def of_queues(tx: Transaction) -> list[Reading]:
    counts = queues.counts(tx)
    connected = presence.worker_records(tx, only_connected=True)
    workers = Counter(queue for seen in connected for queue in seen.declaration.profile.queues)
    tallies = {
        name: counts.get(name, queues.Counts()) for name in {*queues.names(tx), *counts, *workers}
    }
    # Past the limit, the queues that keep their names are those most likely to need an alert.
    by_need = sorted(tallies, key=lambda name: (-_waited_s(tallies[name], tx.now), name))
    settings = queues.settings_of(tx, by_need)
    named = {name: settings[name] for name in sorted(by_need[:MAX_QUEUES])}
    paused = queues.ready_but_paused(tx)

    runs: Counter[tuple[str, ...]] = Counter()
    startable: Counter[tuple[str, ...]] = Counter()
    ages: dict[tuple[str, ...], float] = {}
    for name in [*named, *by_need[MAX_QUEUES:]]:
        label, tally = name if name in named else OTHER, tallies[name]
        ages[label,] = max(ages.get((label,), 0.0), _waited_s(tally, tx.now))
        for state in _STATES:
            runs[label, state] += getattr(tally, state)
        # The two counts are not of one instant on PostgreSQL.
        ready = max(0, tally.ready - paused[name])
        startable[label,] += settings[name].startable(ready, tally.running, tx.now)
    return [
        Numbers("dueline.queue.runs", "Unfinished and failed runs.", ("queue", "state"), runs),
        Numbers(
            "dueline.queue.startable_runs",
            "Due runs that wait only for a worker, and not for a pause or a limit.",
            ("queue",),
            startable,
        ),
        Numbers(
            "dueline.queue.oldest_due_age",
            "How long the oldest due run has waited.",
            ("queue",),
            ages,
            unit="s",
        ),
        Numbers(
            "dueline.queue.workers",
            "Connected workers that list the queue.",
            ("queue",),
            {(name,): workers[name] for name in named},
        ),
        Numbers(
            "dueline.queue.paused",
            "1 if the queue is paused.",
            ("queue",),
            {(name,): int(each.paused) for name, each in named.items()},
        ),
    ]


def _waited_s(tally: queues.Counts, now: int) -> float:
    return _seconds_since(tally.oldest_due_at, now)


def _seconds_since(instant: int | None, now: int) -> float:
    return 0.0 if instant is None else max(0, now - instant) / SECOND


def of_jobs(tx: Transaction) -> list[Reading]:
    without_success = overview.longest_without_success(tx, MAX_JOBS)
    by_health, unhealthy = overview.jobs_by_health(tx), overview.unhealthy_jobs(tx, MAX_JOBS)
    return [
        Numbers(
            "dueline.jobs",
            "Jobs. A broken one has a schedule that cannot be evaluated.",
            ("state",),
            {(state,): count for state, count in overview.jobs_by_state(tx).items()},
        ),
        Numbers(
            "dueline.jobs.by_health",
            "Jobs, by their health.",
            ("health",),
            {(name,): by_health.get(number, 0) for number, name in health.NAMES.items()},
        ),
        Numbers(
            "dueline.job.unhealthy",
            "1 for each job that is failing, overdue or broken.",
            ("job_name", "health"),
            {(name, health.NAMES[number]): 1 for name, number in unhealthy.items()},
        ),
        Numbers(
            "dueline.job.last_success_age",
            "Time since a run of the job succeeded, or since it was created if none has.",
            ("job_name",),
            {(name,): _seconds_since(since, tx.now) for name, since in without_success.items()},
            unit="s",
        ),
        Numbers(
            "dueline.tick.oldest_due_age",
            "How long the oldest due tick has waited for a ticker.",
            (),
            {(): _seconds_since(overview.earliest_tick(tx), tx.now)},
            unit="s",
        ),
    ]


def of_inbox(tx: Transaction) -> list[Reading]:
    backlog = inbox.backlog(tx)
    return [
        Numbers(
            "dueline.inbox.runs",
            "Runs enqueued in SQL and not yet admitted.",
            (),
            {(): backlog.runs},
        ),
        Numbers(
            "dueline.inbox.oldest_age",
            "Time since the oldest run in the inbox was enqueued.",
            (),
            {(): _seconds_since(backlog.oldest_added_at, tx.now)},
            unit="s",
        ),
    ]
