"""Publishes events, and makes each one a tick of the jobs that listen for it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dueline.v1.job_pb2 import SKIP_REASON_PAUSED, Job
from dueline_server.domain import limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import Invalid
from dueline_server.domain.events import Event, NewEvent
from dueline_server.domain.firing import SkippedTicks
from dueline_server.domain.jobs import StoredJob
from dueline_server.engine.commands.ticks import Firing
from dueline_server.engine.coordination import listening, quotas
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.events import listeners, published
from dueline_server.store.events.published import EventFilter, Tick
from dueline_server.store.schedules import jobs
from dueline_server.store.schedules.skips import NewSkip

_MOST_WOKEN_NAMED = 20


class Listed(NamedTuple):
    event: Event
    ticks: list[Tick]
    woken_run_ids: list[str]
    woken_count: int


def publish(
    tx: Transaction, new: Sequence[NewEvent], quota_id: int | None = None
) -> list[Event | int]:
    """Returns each event as it is stored or, for a duplicate, the seq of the earlier one."""
    stored = published.add(tx, new)
    fresh = [
        (event, given.traceparent)
        for event, given in zip(stored, new, strict=True)
        if isinstance(event, Event)
    ]
    if fresh:
        # Runs are locked before jobs, as they are when a try ends.
        listening.wake(tx, {event.topic for event, _ in fresh})
        _tick_jobs(tx, fresh, quota_id)
    return stored


def publish_one(tx: Transaction, principal: Principal, new: NewEvent) -> tuple[list[Tick], bool]:
    """Returns what the jobs did about the event, and whether it is a duplicate."""
    if principal.quota:
        _check_quota(tx, principal, new)
    [stored] = publish(tx, [new], principal.quota_id)
    seq = stored if isinstance(stored, int) else stored.seq
    return _visible(principal, published.ticks_of(tx, [seq])[seq]), isinstance(stored, int)


def _check_quota(tx: Transaction, principal: Principal, new: NewEvent) -> None:
    """The runs that an event starts count as its publisher's."""
    listening_jobs = jobs.lock(tx, jobs.names_listening(tx, [(new.name, new.tenant_id)]))
    runs = sum(stored.enabled for stored in listening_jobs.values())
    if runs and not published.is_stored(tx, new):
        quotas.check_room(tx, principal, runs)


def _tick_jobs(tx: Transaction, fresh: Sequence[tuple[Event, str]], quota_id: int | None) -> None:
    """Takes each event with the trace context of its publisher."""
    # A job with no tenant hears the events of every tenant.
    heard: dict[tuple[str, int | None], list[tuple[Event, str]]] = defaultdict(list)
    for event, traceparent in fresh:
        for tenant_id in {None, event.tenant_id}:
            heard[event.name, tenant_id].append((event, traceparent))
    firing, ticks, advanced = Firing(tx, quota_id=quota_id), [], []
    for stored in jobs.lock(tx, jobs.names_listening(tx, heard)).values():
        job = stored.parsed()
        if not (own := heard.get((job.on_event, tenant_of(job)))):
            continue
        for event, traceparent in own:
            run_id = None
            if stored.enabled:
                run_id = firing.add_event_run(stored, job, event, traceparent, from_tick=True)
            ticks.append(_tick(stored, job, event, run_id))
        times, last_at = sorted(event.published_at for event, _ in own), stored.last_tick_at
        if not stored.enabled:
            skipped = SkippedTicks(times[0], times[-1], len(times), SKIP_REASON_PAUSED)
            follows = last_at if last_at is not None and last_at <= times[0] else None
            firing.skipped.append(NewSkip(stored.job_name, skipped, follows))
        advanced.append(stored._replace(last_tick_at=max(times[-1], last_at or times[-1])))
    if advanced:
        firing.store()
        published.save_ticks(tx, ticks)
        jobs.advance(tx, advanced)


def _tick(stored: StoredJob, job: Job, event: Event, run_id: str | None) -> Tick:
    return Tick(event.seq, stored.job_id, stored.job_name, tenant_of(job), run_id)


def backfill(tx: Transaction, stored: StoredJob, job: Job, span: range) -> list[str]:
    """Takes a locked event job. Makes a run of each event in the span that has none of it."""
    most = limits.MAX_BATCH_ITEMS
    sizes = published.without_run(tx, stored.job_id, job.on_event, tenant_of(job), span, most + 1)
    copied_bytes = len((job.params_json + job.actor_json).encode())
    total_bytes = sum(size + copied_bytes for _, size in sizes)
    if len(sizes) > most or total_bytes > limits.MAX_COPIED_PARAMS_BYTES:
        most_bytes = limits.size_in_words(limits.MAX_COPIED_PARAMS_BYTES)
        cause = f"the range holds over the limit of {most:,} events or {most_bytes} of data"
        raise Invalid("end", f"{cause}; backfill it in parts")
    found, firing = published.load(tx, [seq for seq, _ in sizes]), Firing(tx)
    ticks = [
        _tick(stored, job, event, firing.add_event_run(stored, job, event, "", from_tick=False))
        for seq, _ in sizes
        if (event := found.get(seq))
    ]
    firing.store()
    published.save_ticks(tx, ticks)
    return [run.run_id for run in firing.made]


def list_events(
    tx: Transaction, principal: Principal, wanted: EventFilter, before: int | None, most: int
) -> tuple[list[Listed], bool]:
    """Also returns whether there are more."""
    found, more = published.page(tx, wanted, before, most)
    seqs = [event.seq for event in found]
    ticks, woken = published.ticks_of(tx, seqs), listeners.woken_by(tx, seqs, _MOST_WOKEN_NAMED)
    return [Listed(e, _visible(principal, ticks[e.seq]), *woken[e.seq]) for e in found], more


def _visible(principal: Principal, ticks: Sequence[Tick]) -> list[Tick]:
    """A tenant sees its runs, whichever job made them, but only the skips of its own jobs."""
    return [t for t in ticks if t.run_id or principal.tenant_id in (None, t.job_tenant_id)]
