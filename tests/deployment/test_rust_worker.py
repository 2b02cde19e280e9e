"""The worker in examples/rust_worker, against a real server on the injected clock."""

import json
import subprocess

import pytest

from tests.cli.command import Service
from tests.support.calls import Api
from tests.support.servers import create_token
from tests.support.tools import ROOT, eventually, require_program

EXAMPLE = ROOT / "examples/rust_worker"
AN_HOUR_MS = "3600000"


def build():
    command = [require_program("cargo"), "build", "--quiet", "--message-format=json"]
    done = subprocess.run(command, cwd=EXAMPLE, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    [program] = filter(
        None, (json.loads(line).get("executable") for line in done.stdout.splitlines())
    )
    return program


@pytest.mark.timeout(900)
def test_it_streams_heartbeats_and_reports(sqlite_db, start_server, clock):
    program = build()
    admin, token = (
        create_token(sqlite_db, role, role, clock=clock) for role in ("admin", "worker")
    )
    server = start_server(sqlite_db, clock=clock, auth=True)
    api = Api(server.address, admin, server.api.channel)

    with Service(command=[program], DUELINE_ADDRESS=server.address, DUELINE_TOKEN=token):
        quick, bad, long = (api.enqueue("sleep", data=data) for data in ("5", "soon", AN_HOUR_MS))
        eventually(lambda: api.outcomes(quick) == ["SUCCEEDED"], 60)
        assert json.loads(api.status(quick).run_info[0].info) == {"slept_ms": 5}
        eventually(lambda: api.outcomes(bad) == ["FAILED_PERMANENTLY"], 60)

        # Together these steps outlast the lease of 6 s, so only heartbeats keep the try.
        eventually(lambda: api.state(long) == "RUNNING", 60)
        for _ in range(2):
            before = api.status(long).expires_at
            server.advance(4)
            eventually(lambda before=before: api.status(long).expires_at != before, 60)
        api.CancelRun(run_id=long)
        eventually(lambda: api.outcomes(long) == ["CANCELLED"], 60)
