"""What PostgreSQL knows of its other connections."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.store.db.statement import Param, Statement, microseconds
from dueline_server.store.db.transaction import Transaction

# With a server's own suffix, the `application_name` of a backend for the length of one write.
# The name given at connecting would not do: behind PgBouncer, a stranger can inherit it.
WRITER_TAG_PREFIX = "dueline writer "


def _catalog(view: str, *columns: str) -> Any:
    return sa.table(view, *map(sa.column, columns), schema="pg_catalog").c


_activity = _catalog(
    "pg_stat_activity",
    *("pid", "datname", "usename", "application_name", "wait_event_type"),
    *("backend_xid", "backend_xmin", "xact_start", "state_change"),
)
_in_this_database = _activity.datname == sa.func.current_database()


class Snapshot(NamedTuple):
    # What holds it, such as "backend" or "replication slot".
    kind: str
    pid: int | None
    name: str
    xmin: str
    # None where PostgreSQL does not show it: for a replica, or for another role's connection.
    age_us: int | None

    @property
    def holder(self) -> str:
        if self.pid is None:
            return f"the {self.kind} {self.name!r}"
        backend = f"backend {self.pid} ({self.name!r})"
        return f"the replica that is served by {backend}" if self.kind == "replica" else backend


_END_STALLED: Statement[tuple[int, bool]] = Statement(
    postgresql=sa.select(_activity.pid, sa.func.pg_terminate_backend(_activity.pid)).where(
        _in_this_database,
        _activity.usename == sa.func.session_user(),
        sa.func.starts_with(_activity.application_name, WRITER_TAG_PREFIX),
        _activity.xact_start.is_not(None),
        _activity.wait_event_type == "Client",
        microseconds(sa.func.clock_timestamp() - _activity.state_change) > Param("silent_us"),
    )
)


def _holders(
    kind: str, xid: sa.ColumnElement[Any], pid: Any, name: Any, since: Any
) -> sa.Select[*tuple[Any, ...]]:
    """Selects what keeps PostgreSQL from clearing the rows that were deleted since `xid`."""
    return sa.select(
        sa.literal_column(f"'{kind}'", sa.Text).label("kind"),
        sa.cast(pid, sa.Integer).label("pid"),
        sa.cast(name, sa.Text).label("name"),
        sa.cast(xid, sa.Text).label("xid"),
        microseconds(sa.func.clock_timestamp() - sa.cast(since, sa.DateTime(True))).label("age_us"),
        sa.func.age(xid).label("transactions_since"),
    ).where(xid.is_not(None))


def _oldest_snapshot() -> Statement[Snapshot]:
    slot = _catalog("pg_replication_slots", "slot_name", "xmin")
    prepared = _catalog("pg_prepared_xacts", "gid", "transaction", "prepared")
    vacuums = _catalog("pg_stat_progress_vacuum", "pid")
    backend = (_activity.pid, _activity.application_name, _activity.xact_start)
    # Autovacuum has no user. Its backend_type would not do, as an ordinary role cannot see that.
    is_another_user = _activity.usename.is_not(None) & (_activity.pid != sa.func.pg_backend_pid())
    holders = sa.union_all(
        # A transaction that has written, in any database, is in every snapshot taken since.
        _holders("transaction", _activity.backend_xid, *backend).where(is_another_user),
        _holders(
            "prepared transaction", prepared.transaction, None, prepared.gid, prepared.prepared
        ),
        _holders("backend", _activity.backend_xmin, *backend).where(
            is_another_user, _in_this_database, _activity.pid.not_in(sa.select(vacuums.pid))
        ),
        # With hot_standby_feedback, a replica's snapshots are held by its sender or by its slot.
        _holders("replica", _activity.backend_xmin, *backend).where(
            is_another_user, _activity.datname.is_(None)
        ),
        _holders("replication slot", slot.xmin, None, slot.slot_name, None),
    ).subquery("holders")
    *fields, transactions_since = holders.c
    # Of those that are equally old, a transaction is the cause and the others only wait for it.
    is_transaction = holders.c.kind.in_(
        [sa.literal_column("'transaction'"), sa.literal_column("'prepared transaction'")]
    )
    order = (transactions_since.desc(), is_transaction.desc(), holders.c.age_us.desc().nulls_last())
    return Statement(postgresql=sa.select(*fields).order_by(*order).limit(1), returns=Snapshot)


_OLDEST_SNAPSHOT = _oldest_snapshot()


def end_stalled_writers(tx: Transaction, silent_us: int) -> list[int]:
    """Ends the writes whose server has said nothing for this long. Returns their backends' pids."""
    return [pid for pid, ended in tx.run(_END_STALLED, silent_us=silent_us) if ended]


def oldest_snapshot(tx: Transaction) -> Snapshot | None:
    return next(iter(tx.run(_OLDEST_SNAPSHOT)), None)
