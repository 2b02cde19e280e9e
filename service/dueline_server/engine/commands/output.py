"""Stores the progress and logs that come with heartbeats and results, and reads logs back."""

from collections import defaultdict
from collections.abc import Sequence

from dueline_server.domain import tries
from dueline_server.domain import try_output as rules
from dueline_server.domain.access import Principal
from dueline_server.domain.runs import Run
from dueline_server.domain.try_output import LogPage, OutputUpdate, TryId
from dueline_server.engine.commands.runs import visible_run
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows, try_output
from dueline_server.store.runs.try_output import Writable


def store(tx: Transaction, sent: Sequence[tuple[Principal, OutputUpdate]]) -> None:
    """Takes output from any try that its run remembers, ended or not, and ignores the rest."""
    if not sent:
        return
    runs = try_output.lock_runs(tx, {update.run_id for _, update in sent})
    lane_of = lanes.load(tx, (run.lane_id for run in runs.values()))
    updates = [
        update
        for principal, update in sent
        if (run := runs.get(update.run_id))
        and principal.sees(lane_of[run.lane_id].queue, run.tenant_id)
    ]
    logging = {update.try_id for update in updates if update.log}
    chunks = try_output.chunks_of(tx, logging, whole=False)
    # A history is read only to check an earlier try, or once for each try's log, to drop old logs.
    with_history = {u.run_id for u in updates if u.lease_token != runs[u.run_id].lease_token}
    first_logs = {each.run_id for each in logging if each not in chunks}
    tokens = _lease_tokens(tx, list(with_history | first_logs))
    for run_id in first_logs:
        if len(tokens[run_id]) >= tries.KEPT_TRIES:
            try_output.keep_only_tries(tx, run_id, tokens[run_id])
    for run_id, run in runs.items():
        tokens.setdefault(run_id, [run.lease_token] if run.lease_token else [])

    updates = [update for update in updates if update.lease_token in tokens[update.run_id]]
    _store_progress(tx, updates, runs, tokens)
    _store_logs(tx, updates, chunks)


def _lease_tokens(tx: Transaction, run_ids: Sequence[str]) -> dict[str, list[int]]:
    """Of the tries that each run remembers, oldest first."""
    tokens = {}
    for chunk in rows.in_reads(run_ids):
        for run, _, _ in rows.load(tx, chunk).values():
            tokens[run.id] = [each.lease_token for each in rules.known_tries(run)]
    return tokens


def _store_progress(
    tx: Transaction,
    updates: Sequence[OutputUpdate],
    runs: dict[str, Writable],
    tokens: dict[str, list[int]],
) -> None:
    changed: dict[int, bytes] = {}
    for update in updates:
        run = runs[update.run_id]
        stored = changed.get(run.seq, run.progress)
        if newer := rules.newer_progress(stored, update, tokens[update.run_id]):
            changed[run.seq] = newer
    try_output.set_progress(tx, changed)


def _store_logs(
    tx: Transaction, updates: Sequence[OutputUpdate], chunks: dict[TryId, list[rules.Chunk]]
) -> None:
    by_try = defaultdict(list)
    for update in updates:
        if update.log:
            by_try[update.try_id].append(update)
    dropped_seqs, added = [], []
    for try_id, own in by_try.items():
        if change := rules.appended(chunks.get(try_id, []), own):
            dropped_seqs += change.dropped_seqs
            added.append((*try_id, change.start, change.text))
    try_output.replace_chunks(tx, dropped_seqs, added)


def read_log(
    tx: Transaction, principal: Principal, run_id: str, cursor: str
) -> tuple[Run, LogPage]:
    run = visible_run(tx, principal, run_id).run
    known = rules.known_tries(run)
    first, _ = rules.log_position(known, cursor)
    wanted = [TryId(run_id, each.lease_token) for each in known[first:]]
    chunks = try_output.chunks_of(tx, wanted, whole=True)
    logs = {try_id.lease_token: rules.kept_log(own) for try_id, own in chunks.items()}
    return run, rules.log_page(known, logs, cursor)
