"""What is kept of the jobs that an owner or an app has retired."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from dueline_server.domain.jobs import RetiredJob
from dueline_server.store.db.statement import NOW, Row, Statement, columns_of, in_list, insert_rows
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import retired_jobs

_among_names = in_list(retired_jobs.c.job_name, "names")
_LOAD = Statement(
    sa.select(*columns_of(RetiredJob, retired_jobs)).where(_among_names), returns=RetiredJob
)
_INSERT = insert_rows(retired_jobs, RetiredJob._fields, retired_at=NOW)
_DELETE: Statement[Row] = Statement(retired_jobs.delete().where(_among_names))


def load(tx: Transaction, names: Collection[str]) -> list[RetiredJob]:
    return list(tx.run(_LOAD, names=names)) if names else []


def remember(tx: Transaction, retired: Sequence[RetiredJob]) -> None:
    """No name is taken, because creating a job forgets the one that had its name."""
    if retired:
        tx.send(_INSERT, retired)


def forget(tx: Transaction, names: Collection[str]) -> None:
    tx.send(_DELETE, names=names)
