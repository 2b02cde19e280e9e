"""Describes a try's children, so that they can be matched with those of its earlier tries."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import TypeVar

from dueline._series import arguments_in, digest
from dueline._worker.attempt import Attempt, current_attempt
from dueline._worker.workflow.ledger import Ledger, running_step
from dueline.v1 import payload_pb2
from dueline.v1 import service_pb2 as pb
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO

T = TypeVar("T")


def _data_of(child: payload_pb2.NewRun) -> bytes:
    return child.binary_data or child.data.encode()


def add_child_request(
    attempt: Attempt, child: payload_pb2.NewRun, key: str | None
) -> pb.AddChildRequest:
    """Says where in the handler the call stands. The server does the matching."""
    ledger, step = Ledger.of(attempt), running_step(attempt)
    request = pb.AddChildRequest(child=child, key=key, epoch=attempt.epoch)
    request.started_after = step.started_after if step else ledger.turns.last_answered
    if step:
        kind, request.step_name, number, request.step_item = step.ids_key
        request.step_number = -number if kind == STEP_KIND_UNDO else number
    elif current_attempt.get() is not attempt:
        # A thread inherits no context, so this one may belong to any step that is in flight.
        request.is_detached = True
        request.epoch = digest(repr((attempt.epoch, sorted(ledger.steps_in_flight))).encode())
    if key is not None:
        return request
    scope, data = step.ids_key if step else None, digest(_data_of(child))
    series = scope, request.is_detached, child.job_type
    counted = [("ordinal", scope), ("number", series, request.epoch), ("repeat", series, data)]
    with ledger.lock:
        ledger.children.update(counted[:1] if child.id else counted)
        request.ordinal, request.number, repeats = (ledger.children[each] for each in counted)
    request.repeat = max(repeats - 1, 0)
    return request


class AwaitedChildren:
    """The digests of the children that are given to one `wait_for_children`."""

    def __init__(self, children: Sequence[payload_pb2.NewRun]) -> None:
        each_child = [
            {f"{name or 'the data'} of {child.job_type}": value for name, value in named.items()}
            for child, named in ((child, arguments_in(_data_of(child))) for child in children)
        ]
        columns: defaultdict[str, list[str]] = defaultdict(list)
        for arguments in each_child:
            for name, value in arguments.items():
                columns[name].append(value)
        self.arguments = {name: _digest_of(values) for name, values in columns.items()}
        # What all of them share, such as a token, says nothing of which is which.
        varying = {name for name, values in columns.items() if len(set(values)) > 1}
        self.digests = [
            _digest_of([name + (value if name in varying else "") for name, value in each.items()])
            for each in each_child
        ]

    def in_given_order(self, results: list[T], stored_digests: list[str]) -> list[T]:
        """Reorders the results if this try has given the same children in another order."""
        if len(results) != len(self.digests) or sorted(stored_digests) != sorted(self.digests):
            return results
        by_digest: defaultdict[str, deque[T]] = defaultdict(deque)
        for stored, result in zip(stored_digests, results, strict=True):
            by_digest[stored].append(result)
        return [by_digest[each].popleft() for each in self.digests]


def _digest_of(texts: list[str]) -> str:
    return digest("\n".join(sorted(texts)).encode(errors="surrogatepass"))
