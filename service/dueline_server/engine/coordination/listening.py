"""Connects events to the waits for them. `waiting` then checks those waits as it does any other.

No event is missed between servers, though a publisher and a new wait share no lock. Each commits
first and looks for the other afterwards: the wait when its try is reported as suspended, and the
event in a cascade. So whichever commits last finds the other.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dueline_server.domain import events, steps, waits
from dueline_server.domain.events import Awaited
from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.spec import Spec
from dueline_server.domain.steps import Step
from dueline_server.domain.times import EARLIEST
from dueline_server.domain.waits import Arrival, Waiter
from dueline_server.store.db.transaction import Conflict, Transaction
from dueline_server.store.events import listeners, published
from dueline_server.store.events.listeners import Listener
from dueline_server.store.runs import cascades, rows
from dueline_server.store.runs import waits as stored_waits
from dueline_server.store.runs.cascades import Cascade, Kind
from dueline_server.store.workflows import signals

# One step wakes this many runs, and records the rest as cascades.
RUNS_PER_BATCH = 1_000
_SCOPE_OF_NEW_EVENTS = "new events"


class NewWait(NamedTuple):
    run: Run
    position: int
    awaited: Awaited


class EndedWait(NamedTuple):
    run: Run
    wait: Step
    # None if it has timed out.
    arrival: Arrival | None


def listen(tx: Transaction, new: Sequence[NewWait]) -> None:
    """Takes waits that are being stored, with their runs locked."""
    if not new:
        return
    root_ids = {each.run.id: Spec.decode(each.run.spec).root_run_id for each in new}
    roots = {i: each.run for i, each in rows.load(tx, set(root_ids.values()) - {""}).items()}
    last = listeners.last_received(tx, [each.run.seq for each in new if each.position > 1])
    added = []
    for run, position, awaited in new:
        root = roots.get(root_id) if (root_id := root_ids[run.id]) else run
        since_at = hears_since(root) - awaited.look_back_us
        except_seq = Spec.decode(run.spec).event_seq
        for name, key in awaited.events:
            topic = events.topic_of(name, key, run.tenant_id)
            last_at, last_seq = last.get((run.seq, topic), (since_at, 0))
            added.append(
                Listener(run.seq, position, topic, max(since_at, last_at), last_seq, except_seq)
            )
        added += (Listener(run.seq, position, name) for name in awaited.signals)
    listeners.insert(tx, added)


def hears_since(root: Run | None) -> int:
    """When the events of a family begin. A root that has been pruned is older than all of them."""
    if root is None:
        return EARLIEST
    if (spec := Spec.decode(root.spec)).hears_since:
        return spec.hears_since
    # A run that a backfill made of an event also gets those that followed it during the pause.
    if spec.event_seq and root.scheduled_for is not None:
        return min(root.added_at, root.scheduled_for)
    return root.added_at


def standings(tx: Transaction, seqs: Collection[int]) -> list[Waiter]:
    """Takes runs that are locked. Says how their waits stand, whatever the kind."""
    found = stored_waits.waiters(tx, seqs)
    asked = [(w.seq, w.waits_on or 0) for w in found if w.kind in steps.LISTENING_KINDS]
    came = listeners.arrivals(tx, asked)
    return [
        wait._replace(arrival=waits.first_in_time(wait, came[wait.seq]))
        if wait.seq in came
        else wait
        for wait in found
    ]


def receive(tx: Transaction, ended: Sequence[EndedWait]) -> dict[str, bytes]:
    """Stops these waits listening. Returns, by run id, the values of those that succeeded."""
    seqs = {came.order for _, _, came in ended if came and came.is_event}
    stored = published.load(tx, seqs)
    if len(stored) < len(seqs):
        raise Conflict("an event was pruned just before it was read")
    listeners.close(tx, [(run.seq, wait.position, came) for run, wait, came in ended])
    values = {}
    for run, wait, came in ended:
        if came and came.is_event:
            event = stored[came.order]
            is_any = wait.kind == steps.ANY
            values[run.id] = (
                events.labelled(event.data, event.name, event.key) if is_any else event.data
            )
        elif came:
            values[run.id] = events.labelled(signals.consume(tx, run, came.topic), came.topic)
    return values


def wake(tx: Transaction, topics: Collection[str]) -> None:
    """Takes the topics of the events that this transaction has stored."""
    whole = [Cascade(Kind.WAKE_LISTENERS.value, _SCOPE_OF_NEW_EVENTS, topic, 0) for topic in topics]
    left = _wake_one_batch(tx, whole)
    # Another server may be storing a wait that only a later transaction can see.
    cascades.record(tx, whole if tx.shared else left)


def carry_on(tx: Transaction, recorded: Collection[Cascade]) -> None:
    cascades.record(tx, _wake_one_batch(tx, set(recorded)))


def _wake_one_batch(tx: Transaction, wanted: Collection[Cascade]) -> list[Cascade]:
    """Returns what is left. Each such topic gets a scope of its own, so as to delay no other."""
    share = max(1, RUNS_PER_BATCH // max(1, len(wanted)))
    replies = [listeners.send_open(tx, each.subject, each.after_seq, share + 1) for each in wanted]
    seqs, left = set(), []
    for each, reply in zip(wanted, replies, strict=True):
        seqs.update(batch := [seq for (seq,) in reply.rows[:share]])
        if len(reply.rows) > share:
            left.append(each._replace(scope=f"listeners of {each.subject}", after_seq=batch[-1]))
    # A run that seems to be running is locked too, as another server may be suspending it.
    locked = stored_waits.lock(tx, "seq", seqs)
    tx.changes.unchecked_waits.update(run.seq for run in locked if run.phase == Phase.SCHEDULED)
    return left
