"""Turns stored steps into messages."""

from dueline.v1 import workflow_pb2
from dueline_server.domain.steps import Step
from dueline_server.domain.times import to_timestamp


def step_message(step: Step) -> workflow_pb2.Step:
    message = workflow_pb2.Step()
    fill_step(message, step)
    return message


def fill_step(message: workflow_pb2.Step, step: Step, *, with_times: bool = True) -> None:
    """A replay lists every step of its run, so this sets only the fields that have a value."""
    message.name = step.name
    message.kind = step.kind
    message.number = step.number
    message.state = step.state
    message.value_json = step.value.decode()
    if step.item:
        message.item = step.item
    if step.child_count:
        message.child_count = step.child_count
    if step.arguments:
        message.arguments_json = step.arguments.decode()
    if step.has_undo:
        message.has_undo = True
    if step.finished_at is not None:
        message.finish_order = step.finish_order or step.position
    if step.started_after is None:
        message.started_after, message.is_legacy = step.position - 1, True
    else:
        message.started_after = step.started_after
    if with_times:
        times = workflow_pb2.Step(
            created_at=to_timestamp(step.created_at),
            started_at=to_timestamp(step.started_at or step.created_at),
            finished_at=to_timestamp(step.finished_at),
            deadline_at=to_timestamp(step.deadline_at),
        )
        message.MergeFrom(times)
