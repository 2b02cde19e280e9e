"""Refuses a server that is older than this SDK, since it would drop newer fields in silence."""

import re
from collections.abc import Awaitable

import grpc

from dueline._errors import FailedPreconditionError
from dueline._version import __version__
from dueline.v1.service_pb2 import GetServerInfoResponse


async def check_server_version(address: str, reply: Awaitable[GetServerInfoResponse]) -> None:
    """Raises FailedPreconditionError unless GetServerInfo's reply has our minor version or more."""
    try:
        version = (await reply).version
    except grpc.RpcError as failure:
        if failure.code() is not grpc.StatusCode.UNIMPLEMENTED:
            raise
        # The answer is quoted because it may have come from a proxy or another service.
        raise FailedPreconditionError(
            f"the server at {address} does not know GetServerInfo ({failure.details()}), so it is "
            f"older than this SDK ({__version__}); upgrade the server"
        ) from None
    if _major_and_minor(version) < _major_and_minor(__version__):
        raise FailedPreconditionError(
            f"the server at {address} is version {version}, older than this SDK ({__version__}); "
            "upgrade the server"
        )


def _major_and_minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
