"""Keeps two tasks that share a name by accident from taking each other's runs.

A task is named after its function unless it is given a name, so `billing.send` and `news.send` are
both of the type `send`. The first worker to take that type on a queue keeps it while it is
connected, along with any worker that has the task from the same module.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dueline_server.domain.workers import WorkerRecord


class Claim(NamedTuple):
    """A worker, and the module from which it has some task."""

    worker: WorkerRecord
    module: str


class Conflict(NamedTuple):
    job_type: str
    queue: str
    first: Claim
    # It is given no runs of the type.
    second: Claim

    def in_words(self) -> str:
        name = self.job_type
        first, second = (
            f"`{module}.{name}` on worker `{worker.declaration.worker_id}`"
            for worker, module in (self.first, self.second)
        )
        return (
            f"Two tasks on queue `{self.queue}` are named `{name}`: {first}, and {second}. The "
            "second worker is given no runs of that type while the first is connected, so the "
            "first runs them all. Give each task a name of its own, as in "
            f'@task(name="{self.second.module}.{name}").'
        )


def conflicts(workers: Iterable[WorkerRecord]) -> list[Conflict]:
    """Every server gets the same answer from the same records, in whatever order they come."""
    present = [worker for worker in workers if worker.connected and not worker.unresponsive]
    modules_of = defaultdict(set)
    for modules in {worker.declaration.modules for worker in present}:
        for job_type, module in modules:
            modules_of[job_type].add(module)
    claims = {job_type: list[Claim]() for job_type in modules_of if len(modules_of[job_type]) > 1}
    for worker in present if claims else ():
        for job_type, module in worker.declaration.modules:
            if job_type in claims:
                claims[job_type].append(Claim(worker, module))
    return [found for job_type in sorted(claims) for found in _among(job_type, claims[job_type])]


def _among(job_type: str, claims: list[Claim]) -> Iterator[Conflict]:
    def precedence(claim: Claim) -> tuple[bool, str]:
        """A worker that takes the type already comes before one that is new or kept waiting."""
        return job_type in claim.worker.declaration.profile.withheld, claim.worker.key

    # By tenant and queue. A worker that is confined to a tenant cannot hold up any other's.
    firsts: dict[tuple[int | None, str], Claim] = {}
    for claim in sorted(claims, key=precedence):
        profile = claim.worker.declaration.profile
        for queue in profile.queues:
            first = firsts.get((profile.tenant_id, queue))
            if first and first.module != claim.module:
                yield Conflict(job_type, queue, first, claim)
                break
        else:
            for queue in profile.queues:
                firsts.setdefault((profile.tenant_id, queue), claim)
