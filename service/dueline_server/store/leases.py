"""Renews, finds and ends the leases of running runs. Every write is fenced by the lease token."""

from collections.abc import Collection, Sequence
from operator import itemgetter

from dueline_server.domain.runs import job_of_slot
from dueline_server.domain.tries import SUCCEEDED
from dueline_server.store import jobs
from dueline_server.store.runs import CARRIED_COLUMNS
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Row, Transaction

_HOLDS_LEASE = "live_runs.id == r.run_id AND lease_token = r.token"

_INTO_FINISHED = f"INSERT INTO finished_runs ({CARRIED_COLUMNS}, phase, finished_at, info)"
_TALLY = "SELECT lane_id, started_at, slot_key, count(*) FROM {} GROUP BY 1, 2, 3"
_SUCCEED = Sql(
    f"""
    {_INTO_FINISHED} SELECT {CARRIED_COLUMNS}, 4, :now, r.result
    FROM r CROSS JOIN live_runs WHERE {_HOLDS_LEASE}
    """,
    rows="run_id uuid, token bigint, result bytea",
    postgresql=f"""
    WITH done AS (
        DELETE FROM live_runs USING r WHERE {_HOLDS_LEASE} RETURNING live_runs.*, r.result
    ), kept AS (
        {_INTO_FINISHED} SELECT {CARRIED_COLUMNS}, 4, :now, result FROM done
    )
    {_TALLY.format("done")}
    """,
)
_JUST_SUCCEEDED = "finished_runs WHERE phase = 4 AND finished_at = :now"
# SQLite cannot delete and insert in one statement, and RETURNING would double the insert's cost.
_STILL_LIVE = f"live_runs WHERE seq IN (SELECT seq FROM {_JUST_SUCCEEDED})"
_TALLY_SUCCEEDED = Sql(_TALLY.format(_STILL_LIVE), only_sqlite=True)
_FORGET_SUCCEEDED = Sql(f"DELETE FROM {_STILL_LIVE}", only_sqlite=True)
_WHICH_SUCCEEDED = Sql(f"SELECT id, lease_token FROM {_JUST_SUCCEEDED}")


def _capped_by_timeout(lease_end: str) -> str:
    return f"""
        CASE WHEN timeout_ms > 0 THEN LEAST({lease_end}, started_at + 1000 * timeout_ms)
        ELSE {lease_end} END
    """


_RENEW = Sql(
    f"""
    UPDATE live_runs SET
        expires_at = {_capped_by_timeout(":now + 1000 * lease_ms")},
        checkpoint = coalesce(r.progress, checkpoint)
    FROM r WHERE {_HOLDS_LEASE}
    RETURNING id, lease_token, expires_at, cancel_requested, lane_id
    """,
    rows="run_id uuid, token bigint, progress bytea",
)
_END_OF_GRACE = ":now + 1000 * LEAST(lease_ms, :most_ms)"
_GRANT_GRACE = Sql(f"""
    UPDATE live_runs SET expires_at = {_capped_by_timeout(_END_OF_GRACE)}
    WHERE phase = 3 AND expires_at < {_END_OF_GRACE}
""")
_EXPIRED = Sql("""
    SELECT id FROM live_runs WHERE phase = 3 AND expires_at <= :now ORDER BY expires_at LIMIT :most
""")
_CURRENT = Sql("""
    SELECT id, lease_token, expires_at, cancel_requested, lane_id FROM live_runs
    WHERE id IN :ids[uuid] AND lease_token IS NOT NULL
""")


def succeed(tx: Transaction, results: Sequence[tuple[str, int, bytes]]) -> list[tuple[str, int]]:
    """Takes (run id, lease token, info); returns the (run id, lease token) that were held."""
    if not results:
        return []
    tallies = tx.run(_SUCCEED, results, now=tx.now) + tx.run(_TALLY_SUCCEEDED, now=tx.now)
    tx.run(_FORGET_SUCCEEDED, now=tx.now)
    ended = list(map(itemgetter(0, 1), results))
    if sum(map(itemgetter(3), tallies)) < len(results):
        ended = list(set(ended).intersection(tx.run(_WHICH_SUCCEEDED, now=tx.now)))
    tx.changes.ended_tries += ended
    tx.changes.finished_run_ids += map(itemgetter(0), ended)
    for lane_id, started_at, _, count in tallies:
        tx.changes.outcomes[lane_id, SUCCEEDED, tx.now - started_at] += count
    if slot_keys := set(filter(None, map(itemgetter(2), tallies))):
        tx.take_turn()
        tx.unsettled_slots |= slot_keys
        jobs.note_success(tx, list(filter(None, map(job_of_slot, slot_keys))))
    return ended


def renew(tx: Transaction, leases: Sequence[tuple[str, int, bytes | None]]) -> list[Row]:
    """Takes (run id, lease token, checkpoint); returns the held ones as `current` does."""
    return tx.run(_RENEW, leases, now=tx.now)


def current(tx: Transaction, run_ids: Collection[str]) -> list[Row]:
    """(run id, lease token, expires_at, cancel_requested, lane id) of those that are running."""
    return tx.run(_CURRENT, ids=run_ids)


def grant_grace(tx: Transaction, most_ms: int) -> None:
    """Gives every try its lease from now, up to `most_ms`, for workers that could not report."""
    tx.take_turn()
    tx.run(_GRANT_GRACE, now=tx.now, most_ms=most_ms)


def expired(tx: Transaction, most: int) -> list[str]:
    return [run_id for (run_id,) in tx.run(_EXPIRED, now=tx.now, most=most)]
