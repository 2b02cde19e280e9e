"""Fails the runs that cannot be handed out because a page of their data is corrupt."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dueline_server.domain.spec import Spec
from dueline_server.engine import transitions
from dueline_server.store.db.database import Database
from dueline_server.store.db.transaction import DamagedStorage, Transaction
from dueline_server.store.runs import damage


class Unreadable(NamedTuple):
    seq: int
    # "data" or "checkpoint".
    part: str


def find(database: Database, seqs: Iterable[int]) -> list[Unreadable]:
    """Reads each value in a transaction of its own, since an error spoils its transaction."""
    found = []
    for seq in seqs:
        for part in damage.PARTS:
            try:
                with database.read() as tx:
                    damage.read(tx, seq, part)
            except DamagedStorage:
                found.append(Unreadable(seq, part))
                break
    return found


def fail(tx: Transaction, unreadable: Sequence[Unreadable]) -> None:
    parts = dict(unreadable)
    runs = [
        run._replace(spec=Spec.decode(run.spec)._replace(is_refused=True).encode())
        for run in damage.lock_pending(tx, parts)
    ]
    causes = {
        run.id: f"the {parts[run.seq]} of this run cannot be read, as a page of the database is "
        "corrupt; enqueue it again"
        for run in runs
    }
    damage.hide_data(tx, [run.seq for run in runs if parts[run.seq] == "data"])
    transitions.fail_untried(tx, runs, causes, "a run is on a corrupt page of the database")
