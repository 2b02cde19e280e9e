"""The logs of tries, and the progress of runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.try_output import FULL_CHUNK_BYTES, Chunk, TryId
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    columns_of,
    in_list,
    insert_rows,
    key_is,
    upsert,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    id_in,
    progress_of,
)
from dueline_server.store.tables import log_chunks, progress, run_states

_chunk = log_chunks.c
_length = sa.func.length(_chunk.text)


class Writable(NamedTuple):
    """A run, as far as its output is concerned."""

    seq: int
    id: str
    lane_id: int
    tenant_id: int | None
    # Of the try that is running, or that succeeded.
    lease_token: int | None
    progress: bytes | None


_LOCK: Statement[Row] = Statement(
    postgresql=sa.select(run_states.c.seq)
    .where(id_in("ids"))
    .order_by(run_states.c.seq)
    .with_for_update()
)
_READ = Statement(
    sa.select(*columns_of(Writable, run_states, progress=progress_of(run_states))).where(
        id_in("ids")
    ),
    returns=Writable,
)
_SET_PROGRESS = upsert(progress)

_tries = Rows(run_id=_chunk.run_id.type, token=sa.BigInteger)
_CHUNKS: Statement[Row] = Statement(
    sa.select(
        *(_chunk.run_id, _chunk.lease_token, _chunk.seq, _chunk.start, _chunk.start + _length),
        sa.case((Param("whole", sa.Boolean) | (_length < FULL_CHUNK_BYTES), _chunk.text)),
    ).where(key_is(_chunk.run_id, _tries.c.run_id), _chunk.lease_token == _tries.c.token),
    rows=_tries,
)
_ADD = insert_rows(log_chunks, ("run_id", "lease_token", "start", "text"))
_DELETE: Statement[Row] = Statement(log_chunks.delete().where(in_list(_chunk.seq, "seqs")))
_DELETE_OF_OTHER_TRIES: Statement[Row] = Statement(
    log_chunks.delete().where(
        _chunk.run_id == Param("run_id", _chunk.run_id.type),
        sa.not_(in_list(_chunk.lease_token, "tokens")),
    )
)
_OF_RUNS: Statement[tuple[int]] = Statement(
    sa.select(_chunk.seq).where(in_list(_chunk.run_id, "run_ids")).limit(Param("most"))
)


def lock_runs(tx: Transaction, ids: Collection[str]) -> dict[str, Writable]:
    """Reads after the lock, so as to see the progress stored by whoever had the lock before."""
    tx.send(_LOCK, ids=ids)
    return {run.id: run for run in tx.run(_READ, ids=ids)}


def set_progress(tx: Transaction, by_seq: Mapping[int, bytes]) -> None:
    tx.send(_SET_PROGRESS, list(by_seq.items()))


def chunks_of(tx: Transaction, tries: Iterable[TryId], *, whole: bool) -> dict[TryId, list[Chunk]]:
    """In order. Unless `whole`, a chunk that is full comes without its text."""
    by_try = defaultdict(list)
    for run_id, lease_token, *fields in tx.run(_CHUNKS, list(tries), whole=whole):
        by_try[TryId(run_id, lease_token)].append(Chunk(*fields))
    return {key: sorted(found, key=lambda chunk: chunk.start) for key, found in by_try.items()}


def replace_chunks(
    tx: Transaction, dropped_seqs: Collection[int], added: Sequence[tuple[str, int, int, bytes]]
) -> None:
    """Each of `added` is (run id, lease token, start, text)."""
    if dropped_seqs:
        tx.send(_DELETE, seqs=dropped_seqs)
    tx.send(_ADD, added)


def keep_only_tries(tx: Transaction, run_id: str, lease_tokens: Collection[int]) -> None:
    tx.send(_DELETE_OF_OTHER_TRIES, run_id=run_id, tokens=lease_tokens)


def prune(tx: Transaction, run_ids: Collection[str], most: int) -> int:
    seqs = [seq for (seq,) in tx.run(_OF_RUNS, run_ids=run_ids, most=most)]
    replace_chunks(tx, seqs, [])
    return len(seqs)
