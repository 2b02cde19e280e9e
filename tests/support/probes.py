"""Ways to look at a server from outside."""

import subprocess
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.calls import CALL_TIMEOUT_S
from tests.support.servers import DUELINE
from tests.support.tools import eventually


def health(api, service=""):
    """Such as "SERVING"."""
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(api.channel).Check(request, timeout=CALL_TIMEOUT_S)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


def wait_for_health(api, wanted):
    eventually(lambda: health(api) == wanted, 40, f"health never became {wanted}")


def code_of(call, *arguments, **fields):
    """The name of the status with which a call ends."""
    try:
        call(*arguments, **fields)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def patched(code):
    """A `dueline` command that first runs `code`, for faults that no flag can cause."""
    return [sys.executable, "-c", f"{code}\nfrom dueline_cli.main import main\nmain()"]


def dueline(*arguments):
    command = [*DUELINE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def listeners(cluster, url):
    """The pids of the backends that wait for wake-ups in this database."""
    rows = cluster.execute(
        "SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND state = 'idle' "
        f"AND datname = '{url.rpartition('/')[2]}'"
    )
    return {pid for (pid,) in rows}


def record_long_polls(server, monkeypatch):
    """Returns a list that gains the run's id whenever a GetRun starts to wait on this server."""
    run_ids, watchers = [], server.engine.watchers
    watching = watchers.watching

    def recording(run_id):
        run_ids.append(run_id)
        return watching(run_id)

    monkeypatch.setattr(watchers, "watching", recording)
    return run_ids
