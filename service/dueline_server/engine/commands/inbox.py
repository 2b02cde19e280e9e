"""Admits rows of the inbox. Each becomes a run, another name for one, an event or a failed run."""

import json
from collections.abc import Collection, Mapping, Sequence

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import check_items, unlocated
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.inbox import (
    EVENT_MARK,
    SQL_CALLER,
    Options,
    decoded_event,
    dependencies_of,
    refused_params,
)
from dueline_server.engine import tracing, transitions
from dueline_server.engine.commands import enqueue, events
from dueline_server.store import inbox
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.inbox import InboxRow
from dueline_server.store.runs import aliases
from dueline_server.store.runs import rows as run_rows

# By the text that each was decoded from.
OptionsByText = Mapping[bytes, Options]

# Each event takes a lock and may make several runs, so a batch ends after this many.
_EVENTS_PER_BATCH = 100


def admit(tx: Transaction, head: Sequence[InboxRow], options: OptionsByText) -> int:
    """Returns how many rows have left the inbox."""
    event_places = [at for at, row in enumerate(head) if row.is_event]
    end = event_places[_EVENTS_PER_BATCH] if len(event_places) > _EVENTS_PER_BATCH else None
    taken = inbox.lock_in_order(tx, head[:end])
    admitted = _admit_runs(tx, [row for row in taken if not row.is_event], options)
    return admitted + _admit_events(tx, [row for row in taken if row.is_event], options)


def _admit_events(tx: Transaction, rows: Sequence[InboxRow], options: OptionsByText) -> int:
    """`options` has an entry for an event only if the server has failed to store it."""
    if not rows:
        return 0
    new = []
    for row in rows:
        try:
            if (failed := options.get(row.options_json)) and failed.fault:
                raise Invalid("dueline.publish", failed.fault)
            new.append(decoded_event(row.job_type, row.options_json, row.data))
        except Invalid as refusal:
            name, given = row.job_type.removeprefix(EVENT_MARK), json.loads(row.options_json)
            scope = NewRun(tenant_id=int(given["tenant_id"]) if "tenant_id" in given else None)
            fault = f"the event {quoted(name)} was not published: {refusal}"
            _fail(tx, [row], {row.options_json: Options(scope)}, {row.id: fault})
    events.publish(tx, new)
    inbox.delete(tx, [row.seq for row in rows])
    return len(rows)


def _admit_runs(tx: Transaction, taken: Sequence[InboxRow], options: OptionsByText) -> int:
    if not taken:
        return 0
    # Of the calls that share an id the first counts, even if another run absorbed it.
    absorbed = aliases.resolve(tx, [row.id for row in taken])
    firsts: dict[str, InboxRow] = {}
    for row in taken:
        if row.id not in absorbed:
            firsts.setdefault(row.id, row)

    rows = list(firsts.values())
    faults = {row.id: fault for row in rows if (fault := options[row.options_json].fault)}
    faults |= _enqueue(tx, [row for row in rows if row.id not in faults], options)
    refused = [row for row in rows if row.id in faults]
    put_off = _after_refused_rows(refused, options)
    _fail(tx, [row for row in refused if row.seq not in put_off], options, faults)
    inbox.delete(tx, [row.seq for row in taken if row.seq not in put_off])
    return len(taken) - len(put_off)


def _after_refused_rows(refused: Sequence[InboxRow], options: OptionsByText) -> set[int]:
    """These stay for the next batch, which will find their dependencies as failed runs."""
    earlier: set[str] = set()
    seqs = set()
    for row in refused:
        if not earlier.isdisjoint(dependencies_of(options[row.options_json].fields)):
            seqs.add(row.seq)
        earlier.add(row.id)
    return seqs


def _enqueue(tx: Transaction, rows: Sequence[InboxRow], options: OptionsByText) -> dict[str, str]:
    """Returns, by id, why those that were refused were."""
    items = [_new_run(row, options[row.options_json].fields) for row in rows]
    with tracing.storing(items):
        batch = check_items(items, True, SQL_CALLER)
        [admitted] = enqueue.admit(tx, [batch]) if batch.ids else [enqueue.Admitted()]
    assert isinstance(admitted, enqueue.Admitted), "independent items are refused one by one"
    absorbed = {
        rows[position].id: run_id
        for position, run_id in admitted.duplicates.items()
        # A debounce records the ids that it absorbs.
        if run_id != rows[position].id and not items[position].HasField("debounce")
    }
    aliases.add(tx, absorbed)
    refusals = batch.refusals | admitted.refusals
    return {rows[at].id: unlocated(refusal, at) for at, refusal in refusals.items()}


def _new_run(row: InboxRow, fields: NewRun) -> NewRun:
    item = NewRun(id=row.id, job_type=row.job_type)
    item.MergeFrom(fields)
    if row.is_binary:
        item.binary_data = row.data
    else:
        item.data = row.data.decode()
    return item


def _fail(
    tx: Transaction, rows: Sequence[InboxRow], options: OptionsByText, faults: Mapping[str, str]
) -> None:
    # A row whose id is in use repeats an earlier call, whatever else is wrong with it.
    stored = run_rows.scopes(tx, [row.id for row in rows])
    rows = [row for row in rows if row.id not in stored]
    params = [
        refused_params(row.job_type, row.is_binary, options[row.options_json].fields)
        for row in rows
    ]
    ids = [row.id for row in rows]
    transitions.add(tx, ids, [row.data for row in rows], params)
    transitions.fail_untried(
        tx, list(run_rows.lock_unfinished(tx, ids).values()), faults, "a run from SQL was refused"
    )


def runs_named_by(tx: Transaction, principal: Principal, ids: Collection[str]) -> dict[str, str]:
    """For each of these ids that a run absorbed, that run's id, if the caller may see it."""
    originals = aliases.resolve(tx, ids)
    scopes = run_rows.scopes(tx, {*originals, *originals.values()})
    return {
        alias: run_id
        for alias, run_id in originals.items()
        if alias not in scopes and run_id in scopes and principal.sees(*scopes[run_id])
    }
