"""Server reflection that keeps the protos' comments, which the stock servicer drops."""

from collections.abc import AsyncIterator
from functools import cache
from importlib.resources import files
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from dueline_server.api.auth import Guard
from dueline_server.api.routes import SERVICE
from dueline_server.api.serving import authorization_of
from dueline_server.api.statuses import Context, abort
from dueline_server.domain.access import Role
from dueline_server.domain.errors import Refusal

# The two versions are the same on the wire.
_VERSIONS = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")
_LISTED = (SERVICE.full_name, "grpc.health.v1.Health", _VERSIONS[1])
# Imported so that the pool has them: without these, grpcurl prints error details as base64.
_ALSO_SERVED = (error_details_pb2, status_pb2, health_pb2)


def reflection_services(guard: Guard) -> list[grpc.GenericRpcHandler]:
    async def answer_all(requests: AsyncIterator[Any], context: Context) -> None:
        try:
            authorization = authorization_of(context)
            await guard.admit(authorization, tuple(Role), "use reflection")
            async with guard.until_revoked(authorization):
                async for request in requests:
                    await context.write(_answer(request))
        except Refusal as refusal:
            await abort(context, "ServerReflectionInfo", refusal)

    handler: Any = grpc.stream_stream_rpc_method_handler(
        answer_all,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return [
        grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
        for name in _VERSIONS
    ]


def _answer(request: Any) -> Any:
    pool = descriptor_pool.Default()
    response = reflection_pb2.ServerReflectionResponse(original_request=request)
    try:
        match request.WhichOneof("message_request"):
            case "list_services":
                response.list_services_response.service.extend(
                    reflection_pb2.ServiceResponse(name=name) for name in _LISTED
                )
                return response
            case "file_by_filename":
                file = pool.FindFileByName(request.file_by_filename)
            case "file_containing_symbol":
                file = _file_containing(pool, request.file_containing_symbol)
            case _:
                raise KeyError("no extensions are defined")
        response.file_descriptor_response.file_descriptor_proto.extend(_with_imports(file).values())
    except KeyError:
        response.error_response.error_code = grpc.StatusCode.NOT_FOUND.value[0]
        response.error_response.error_message = "not found"
    return response


def _file_containing(pool: Any, symbol: str) -> Any:
    try:
        return pool.FindFileContainingSymbol(symbol)
    except KeyError:
        # The pool does not index methods.
        return pool.FindFileContainingSymbol(symbol.rpartition(".")[0])


def _with_imports(file: FileDescriptor) -> dict[str, bytes]:
    found = {file.name: _commented_files().get(file.name, file.serialized_pb)}
    for dependency in file.dependencies:
        found |= _with_imports(dependency)
    return found


@cache
def _commented_files() -> dict[str, bytes]:
    data = files(__package__).joinpath("descriptors.binpb").read_bytes()
    described = descriptor_pb2.FileDescriptorSet.FromString(data)
    return {file.name: file.SerializeToString() for file in described.file}
