"""Tells clients which RPCs, request fields and enum values this server knows."""

from functools import cache
from typing import Any

from dueline import __version__
from dueline.v1 import service_pb2 as pb
from dueline_server.domain.access import Principal
from dueline_server.engine.engine import Engine


async def get_server_info(
    engine: Engine, principal: Principal, request: pb.GetServerInfoRequest
) -> pb.GetServerInfoResponse:
    return _server_info()


@cache
def _server_info() -> pb.GetServerInfoResponse:
    features: set[str] = set()
    for method in pb.DESCRIPTOR.services_by_name["SchedulerService"].methods:
        features.add(method.name)
        _add_fields(method.input_type, features)
    return pb.GetServerInfoResponse(version=__version__, features=sorted(features))


def _add_fields(message: Any, features: set[str]) -> None:
    if message.file.package != pb.DESCRIPTOR.package or message.GetOptions().map_entry:
        return
    for field in message.fields:
        features.add(f"{message.name}.{field.name}")
        if enum := field.enum_type:
            features.update(f"{enum.name}.{value.name}" for value in enum.values)
        elif field.message_type:
            _add_fields(field.message_type, features)
