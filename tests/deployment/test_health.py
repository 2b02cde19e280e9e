"""The health checks on both ports."""

from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.probes import health
from tests.support.web import Web


def test_healthz_needs_no_token_and_tells_nothing_else(sqlite_db, start_server):
    server = start_server(sqlite_db, http="127.0.0.1:0", auth=True)
    web = Web(server.running.http_url)
    assert web.get("/healthz")[::2] == (200, "ok\n")
    assert web.request("HEAD", "/healthz").status == 200
    assert web.get("/healthz/x").status == 401

    async def begin_stopping():
        server.engine.begin_stopping()

    server.run(begin_stopping())
    assert web.get("/healthz")[::2] == (503, "unavailable\n")


def test_every_method_of_the_health_service_answers(live_server):
    stub = health_pb2_grpc.HealthStub(live_server.api.channel)
    serving = health_pb2.HealthCheckResponse(status="SERVING")
    statuses = stub.List(health_pb2.HealthListRequest()).statuses
    assert dict(statuses) == {"": serving, "dueline.v1.SchedulerService": serving}
    assert health(live_server.api) == "SERVING"
    watch = stub.Watch(health_pb2.HealthCheckRequest())
    assert next(watch) == serving
    watch.cancel()
