"""Changes to a queue's settings."""

from dueline.v1.service_pb2 import UpdateQueueRequest
from dueline_server.store import queue_places, queues
from dueline_server.store.db.transaction import Transaction


def update(tx: Transaction, name: str, request: UpdateQueueRequest) -> None:
    """Once this has committed, no server starts a run under the old settings."""
    queues.lock(tx, name)
    settings = queues.settings_of(tx, [name])[name].updated(request)
    queues.save(tx, settings)
    queue_places.recount(tx, settings)
    tx.changes.updated_queues[name] = settings
