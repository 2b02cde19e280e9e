"""Whatever is asked of any method, the answer is a proper one and the server keeps serving."""

import logging
import os
import random

import grpc
import pytest
from google.protobuf import text_format

from dueline.v1 import service_pb2
from tests.api.arbitrary import Arbitrary
from tests.support.calls import CALL_TIMEOUT_S, Api
from tests.support.probes import health
from tests.support.servers import create_token

METHODS = service_pb2.DESCRIPTOR.services_by_name["SchedulerService"].methods_by_name
# Others need the records that these make.
MAKERS = ["Enqueue", "UpsertJob", "ReserveRun", "ApplyManifest"]
# For a longer hunt, set DUELINE_TEST_SEEDS to how many seeds to try.
SEEDS = range(int(os.environ.get("DUELINE_TEST_SEEDS", 1)))
ROUNDS = 20
PROPER_REFUSALS = {
    *("INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "ABORTED"),
    "PERMISSION_DENIED",
}


def exchange(api, method, requests):
    call = getattr(api.stub, method)
    if not METHODS[method].client_streaming:
        return [call(requests[0], CALL_TIMEOUT_S, api.metadata)]
    # Answers come in order, so this one is the last.
    marker = {"run_id": "ffffffff-ffff-ffff-ffff-ffffffffffff", "lease_token": "marker"}
    last = service_pb2.SubscribeRequest(leases=[marker])
    stream, responses = call(iter([*requests, last]), CALL_TIMEOUT_S, api.metadata), []
    for response in stream:
        responses.append(response)
        if any(status.lease_token == "marker" for status in response.leases):
            break
    stream.cancel()
    return responses


@pytest.mark.parametrize("seed", SEEDS)
def test_no_request_is_an_internal_error(database, start_server, clock, caplog, seed):
    server = start_server(database, clock=clock, auth=True)
    confinements = {"root": {}, "tenant": {"tenant_id": 1}, "queue": {"queues": ["default"]}}
    root, *confined = (
        Api(server.address, create_token(database, name, "admin", **to), server.api.channel)
        for name, to in confinements.items()
    )
    chance = random.Random(seed)
    arbitrary, succeeded = Arbitrary(chance, clock), set()

    def try_one(method):
        kind = getattr(service_pb2, f"{method}Request")
        count = 3 if METHODS[method].client_streaming else 1
        requests = [arbitrary.request(kind) for _ in range(count)]
        try:
            for response in exchange(chance.choice([root] * 6 + confined), method, requests):
                arbitrary.learn(response)
            succeeded.add(method)
        except grpc.RpcError as error:
            asked = [text_format.MessageToString(r, as_one_line=True)[:2_000] for r in requests]
            assert error.code().name in PROPER_REFUSALS, (method, asked, error.details())

    for _ in range(ROUNDS):
        methods = [*METHODS, *MAKERS * 2]
        for method in chance.sample(methods, len(methods)):
            try_one(method)
        server.advance(chance.choice([1, 40, 200]))
    # Otherwise a method might have shown only its validation.
    succeeded.add("AdvanceClock")  # It cannot, on a server with no test clock.
    for _ in range(500):
        for method in sorted(set(METHODS) - succeeded):
            try_one(chance.choice(MAKERS))
            # The pauses so far may have left no run to lease.
            root.enqueue("unpaused", queue="unpaused")
            arbitrary.learn(root.ReserveRun(worker={"queues": ["unpaused"]}))
            try_one(method)
    assert succeeded == set(METHODS)

    server.advance(400 * 86_400)
    server.run(server.engine.pruner.run_once())
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert health(root) == "SERVING"
    run_id = root.enqueue(queue="untouched")
    assert root.report(root.reserve(queues=["untouched"])[0]).run_id == run_id
