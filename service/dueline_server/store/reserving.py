"""Finds the ready runs at the head of their lanes, and leases them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Row, Transaction

# (-priority, run_at, seq, lane id, bytes to deliver): sorting these gives the dispatch order.
Head = tuple[int, int, int, int, int]


def _heads(rows: str, match: str) -> Sql:
    first = f"""
        FROM live_runs WHERE {match} AND phase = 2 ORDER BY priority DESC, run_at, seq LIMIT :most
    """
    head = """
        -CAST(h.priority AS bigint), h.run_at, h.seq, h.lane_id,
        length(h.data) + length(h.spec) + coalesce(length(h.checkpoint), 0)
            + coalesce(4 * length(h.job_name), 0)
    """
    head += ", h.tenant_id" if "tenant_id" in rows else ""
    return Sql(
        f"SELECT {head} FROM r CROSS JOIN live_runs h WHERE h.seq IN (SELECT seq {first})",
        rows=rows,
        postgresql=f"SELECT {head} FROM r, LATERAL (SELECT * {first} FOR UPDATE SKIP LOCKED) h",
    )


HEADS = _heads("lane_id bigint", "lane_id = r.lane_id")
TENANT_HEADS = _heads(
    "lane_id bigint, tenant_id bigint", "lane_id = r.lane_id AND tenant_id = r.tenant_id"
)
# Hops from tenant to tenant through the index, never reading the runs between.
NEXT_TENANTS = Sql("""
    WITH RECURSIVE hop(tenant_id, n) AS (
        SELECT (
            SELECT tenant_id FROM live_runs
            WHERE lane_id = :lane_id AND phase = 2 AND tenant_id >= :first
            ORDER BY tenant_id LIMIT 1
        ), 1
        UNION ALL
        SELECT (
            SELECT tenant_id FROM live_runs
            WHERE lane_id = :lane_id AND phase = 2 AND tenant_id > hop.tenant_id
            ORDER BY tenant_id LIMIT 1
        ), n + 1 FROM hop WHERE hop.tenant_id IS NOT NULL AND n < :most
    )
    SELECT tenant_id FROM hop WHERE tenant_id IS NOT NULL
""")


_LEASED = """
    lease_token, id, data, checkpoint, lane_id, run_at, expires_at, added_at, spec, timeout_ms,
    attempts, redeliveries, scheduled_for, tenant_id, job_name
"""
# On SQLite, RETURNING costs more than reading the rows again.
_READ_LEASED = Sql(f"SELECT {_LEASED} FROM live_runs WHERE seq IN :seqs[bigint]", only_sqlite=True)


def _lease(secret: str, worker: str, length_ms: str, match: str, rows: str = "") -> Sql:
    update = f"""
        UPDATE live_runs SET
            phase = 3, lease_token = {secret} + seq, worker_id = {worker}, lease_ms = {length_ms},
            started_at = :now,
            expires_at = :now + 1000 * CASE
                WHEN timeout_ms > 0 AND timeout_ms < {length_ms} THEN timeout_ms
                ELSE {length_ms} END
        {match} AND lease_token IS NULL
    """
    return Sql(update, rows, postgresql=f"{update} RETURNING {_LEASED}")


LEASE = _lease(":secret", ":worker", ":length_ms", "WHERE seq IN :seqs[bigint]")
LEASE_TO_MANY = _lease(
    "r.secret",
    "r.worker",
    "r.length_ms",
    "FROM r WHERE live_runs.seq == r.run_seq",
    rows="run_seq bigint, secret bigint, worker text, length_ms bigint",
)
# A statement costs about as much as sending this many runs as rows.
_RUNS_PER_STATEMENT = 50


class Grant(NamedTuple):
    """Runs for one worker. Each one's lease token is the grant's secret plus its seq."""

    seqs: Sequence[int]
    secret: int
    worker: str
    length_ms: int


def heads(tx: Transaction, lane_ids: Sequence[int], most: int) -> list[Head]:
    """Up to `most` runs of each lane, locked against other servers until the commit."""
    return tx.run(HEADS, [(lane_id,) for lane_id in lane_ids], most=most)


def tenant_heads(
    tx: Transaction, lanes_and_tenants: Sequence[tuple[int, int]], most: int
) -> list[tuple[Head, int]]:
    """As `heads`, for one tenant's share of each lane; each head comes with its tenant."""
    return [(row[:5], row[5]) for row in tx.run(TENANT_HEADS, lanes_and_tenants, most=most)]


def next_tenants(tx: Transaction, lane_id: int, first: int, most: int) -> list[int]:
    """Up to `most` of the tenants with ready runs in the lane, from `first` upward."""
    return [tenant for (tenant,) in tx.run(NEXT_TENANTS, lane_id=lane_id, first=first, most=most)]


def lease(tx: Transaction, grants: Sequence[Grant]) -> list[list[Row]]:
    """For each grant, its runs as rows of `_LEASED`, in the order of its seqs."""
    if not grants:
        return []
    if sum(len(grant.seqs) for grant in grants) >= _RUNS_PER_STATEMENT * (len(grants) - 1):
        rows = [row for grant in grants for row in tx.run(LEASE, now=tx.now, **grant._asdict())]
    else:
        each_run = [(seq, *grant[1:]) for grant in grants for seq in grant.seqs]
        rows = tx.run(LEASE_TO_MANY, each_run, now=tx.now)
    rows += tx.run(_READ_LEASED, seqs=chain.from_iterable(grant.seqs for grant in grants))
    by_token = {row[0]: row for row in rows}
    return [[by_token[secret + seq] for seq in seqs] for seqs, secret, _, _ in grants]
