"""Moves that the tests of keys share."""

from dueline.v1.status_pb2 import ReasonCode

ORDERED = {"concurrency_key": "k", "ordered": True}


def rate(limit, per_ms=1_000, key="r", **fields):
    return {"key": key, "limit": limit, "per_ms": per_ms, **fields}


def take(server, **worker):
    """Every run that can start now. A run that the dispatcher held back needs a second look."""
    taken = server.api.reserve(999, **worker)
    server.advance()
    return taken + server.api.reserve(999, **worker)


def finish(server, **worker):
    """Lets every run that can start now succeed, and returns their ids."""
    taken = take(server, **worker)
    for run in taken:
        server.api.report(run)
    return [run.id for run in taken]


def reasons(api, run_id):
    """Each message by its code, such as "PAUSED"."""
    found = api.Explain(run_id=run_id).reasons
    return {ReasonCode.Name(r.code).removeprefix("REASON_CODE_"): r.message for r in found}
