"""The API over HTTP: real clients, the manual's commands, and the protocol's edges."""

import base64
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from google.rpc import error_details_pb2

from dueline_server.api import routes
from dueline_server.settings import CannotStart
from tests.support.calls import Api, refused
from tests.support.connect import HttpApi
from tests.support.servers import create_token
from tests.support.tools import ROOT, eventually, require_program

PAGE = (ROOT / "docs/http.md").read_text()
SERVICE = "dueline.v1.SchedulerService"
WITH_API = {"http": "127.0.0.1:0", "http_api": True}


@pytest.fixture
def served(client_db, start_server):
    return start_server(client_db, **WITH_API)


@pytest.fixture
def http(served):
    return HttpApi(served.running.http_url, served.api)


def ending(answer):
    body = json.loads(answer.body)
    return answer.status, body["code"], body["message"]


def test_the_manuals_curl_commands_take_a_run_to_its_result(database, start_process):
    require_program("curl"), require_program("jq")
    token = create_token(database, "ops", "admin")
    server = start_process(database, "--http", "127.0.0.1:0", "--http-api", "--auth")
    url = server.process.stdout.readline().split()[-1]
    script = re.findall(r"```sh\n(.*?)```", PAGE, re.S)[0].replace("http://127.0.0.1:7718/", url)
    variables = os.environ | {"DUELINE_TOKEN": token, "no_proxy": "*"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=variables, check=True, timeout=60)

    api = Api(server.address, token, server.api.channel)
    assert api.GetJob(job_name="nightly").job.cron_expr == "@daily"
    [run] = api.all_runs(job_type="greet")
    assert (run.payload, api.state(run.id)) == ('{"name": "Ada"}', "SUCCEEDED")


def test_buf_curl_takes_a_run_to_its_result_and_reads_errors(served):
    def call(method, **request):
        buf, url = Path(sys.executable).with_name("buf"), served.running.http_url
        options = ["--protocol", "connect", "--schema", ROOT, "-d", json.dumps(request)]
        command = [buf, "curl", *options, f"{url}/{SERVICE}/{method}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return json.loads(done.stdout or done.stderr)

    assert call("UpsertJob", job={"jobName": "a", "scriptName": "b"})["job"]["jobName"] == "a"
    [enqueued] = call("Enqueue", runs=[{"jobType": "work"}])["runs"]
    [run] = call("ReserveRun", worker={})["runs"]
    result = {"runId": run["id"], "leaseToken": run["leaseToken"], "outcome": "OUTCOME_SUCCEEDED"}
    assert call("ReportResult", results=[result])["acks"][0]["accepted"]
    assert served.api.state(enqueued["id"]) == "SUCCEEDED"

    error = call("Enqueue", runs=[{}])
    assert (error["code"], error["details"][0]["type"]) == (
        "invalid_argument",
        "google.rpc.BadRequest",
    )


def test_replies_are_those_of_grpc_also_for_large_batches(served, http):
    runs = [{"job_type": "é😀", "binary_data": bytes(range(256)), "tenant_id": 2**62}] * 200
    assert len(http.Enqueue(runs=runs).runs) == 200
    assert http.all_runs() == served.api.all_runs()
    assert {(run.binary_data, run.tenant_id) for run in http.reserve(200)} == {
        (bytes(range(256)), 2**62)
    }


def test_errors_have_the_protocols_statuses_and_details(http):
    [shown] = re.findall(r"```json\n(.*?)```", PAGE, re.S)
    body = json.loads(http.post("Enqueue", '{"runs": [{"jobtype": "a"}]}').body)
    [detail] = body.pop("details")
    assert body == json.loads(shown)
    faults = error_details_pb2.BadRequest.FromString(base64.b64decode(detail["value"] + "=="))
    assert faults.field_violations[0].field == detail["debug"]["fieldViolations"][0]["field"]

    http.upsert()
    stale = {"job": {"job_name": "job", "script_name": "other"}, "expected_revision": 9}
    for answer, status, code, words in [
        (http.post("GetJob", '{"job_name": "none"}'), 404, "not_found", "none"),
        (http.post("UpsertJob", json.dumps(stale)), 409, "aborted", "revision"),
        (http.post("Enqueu", "{}"), 404, "unimplemented", "no method 'Enqueu'"),
        (http.post("Subscribe", "{}"), 501, "unimplemented", "only over gRPC"),
        (http.post("ListJobs", None, verb="GET"), 405, "unimplemented", "with POST"),
    ]:
        assert ending(answer)[:2] == (status, code) and words in ending(answer)[2]
    for header, value, status in [
        ("content-type", "application/x-www-form-urlencoded", 415),
        ("content-encoding", "br", 501),
        ("connect-protocol-version", "2", 400),
        ("connect-timeout-ms", "soon", 400),
    ]:
        answer = http.post("ListJobs", "{}", {header: value})
        assert answer.status == status and header in answer.body.lower()
    charset = {"content-type": "Application/JSON; charset=utf-8"}
    assert http.post("ListJobs", "{}", charset).status == 200


def test_a_bug_is_logged_and_tells_the_caller_nothing(sqlite_db, start_server, monkeypatch, caplog):
    async def failing(*_):
        raise RuntimeError("an injected bug")

    monkeypatch.setitem(routes.ROUTES, "ListJobs", routes.Route(failing, ()))
    server = start_server(sqlite_db, **WITH_API)
    answer = HttpApi(server.running.http_url, server.api).post("ListJobs", "{}")
    assert ending(answer) == (500, "internal", "the server failed; see its log")
    assert "an injected bug" in caplog.text


def test_without_the_flag_a_call_is_told_of_it(sqlite_site, start_server, tmp_path):
    with refused("UNIMPLEMENTED", "--http-api"):
        HttpApi(sqlite_site.running.http_url, sqlite_site.api).enqueue()
    assert not sqlite_site.api.all_runs()
    with pytest.raises(CannotStart, match="--http, which is off"):
        start_server(str(tmp_path / "other.db"), http_api=True)


def test_a_page_of_another_origin_cannot_call(served, http):
    body = '{"runs": [{"job_type": "work"}]}'
    for headers, status in [
        ({"origin": "http://elsewhere.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "elsewhere.example", "origin": "http://elsewhere.example"}, 403),
        ({"content-type": "text/plain"}, 415),
    ]:
        assert http.post("Enqueue", body, headers).status == status
    asking = {"origin": "http://elsewhere.example", "access-control-request-method": "POST"}
    preflight = http.post("Enqueue", None, asking, verb="OPTIONS")
    assert (preflight.status, preflight.headers["access-control-allow-origin"]) == (403, None)
    assert not served.api.all_runs()


def test_the_dashboards_cookie_is_no_token(sqlite_db, start_server):
    server = start_server(sqlite_db, auth=True, **WITH_API)
    http = HttpApi(server.running.http_url, server.api)
    signed_in = http.web.post("/sign-in", token=create_token(sqlite_db, "ada", "admin"))
    cookie = {"cookie": signed_in.headers["set-cookie"].partition(";")[0]}
    assert http.web.get("/jobs", cookie).status == 200
    answer = http.post("ListJobs", "{}", cookie)
    assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")


def begin_request(server, method, *headers, body=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.running.http_url).port), 30)
    start = [f"POST /{SERVICE}/{method} HTTP/1.1", "host: localhost"]
    lines = [*start, "content-type: application/json", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode() + body)
    return connection


def test_an_oversized_body_is_refused_without_waiting_for_its_end(served):
    with begin_request(served, "Enqueue", f"content-length: {2**40}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"
    chunks = (b"100000\r\n" + b" " * 2**20 + b"\r\n") * 17
    with begin_request(served, "Enqueue", "transfer-encoding: chunked", body=chunks) as connection:
        assert any(b"the limit is 16 MiB" in got for got in iter(lambda: connection.recv(999), b""))


def test_a_wait_ends_at_its_deadline_or_when_its_caller_leaves(
    sqlite_db, start_server, monkeypatch
):
    route, under_way = routes.ROUTES["ReserveRun"], []

    async def watched(*arguments):
        under_way.append(arguments)
        try:
            return await route.handle(*arguments)
        finally:
            under_way.pop()

    monkeypatch.setitem(routes.ROUTES, "ReserveRun", route._replace(handle=watched))
    server = start_server(sqlite_db, **WITH_API)
    http, body = HttpApi(server.running.http_url, server.api), b'{"worker": {}, "wait_ms": 60000}'

    late = http.post("ReserveRun", body, {"connect-timeout-ms": "50"})
    assert ending(late)[:2] == (504, "deadline_exceeded")
    with begin_request(server, "ReserveRun", f"content-length: {len(body)}", body=body):
        eventually(lambda: under_way)
    eventually(lambda: not under_way)
    run_id = http.enqueue()
    assert [run.id for run in http.reserve()] == [run_id]
