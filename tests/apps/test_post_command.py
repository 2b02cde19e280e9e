"""`dueline work --post`, against a receiver on loopback."""

import base64
import json
import re
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from tests.apps.programs import last_info
from tests.cli.command import Service
from tests.support.servers import DUELINE, Server
from tests.support.tools import ROOT, eventually, free_port, require_program

OLD, NEW, OTHER = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2, 3))
PATH = "/hooks/private-path?key=private%2Fquery"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Receiver(BaseHTTPRequestHandler):
    """Answers as the body says: {"status", "headers", "body"}, or {"act": the name of a method}."""

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        order = json.loads(self.body) if self.body.startswith(b"{") else {}
        with suppress(OSError):
            getattr(self, order.pop("act", "answer"))(**order)
        self.has_ended = True

    do_GET = do_POST
    has_ended = False

    def answer(self, status=200, headers=None, body=""):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def hang(self):
        self.rfile.read(1)

    def stall(self):
        self.answer(body="begun")
        self.hang()

    def flood(self):
        self.answer()
        while True:
            self.wfile.write(b"x" * 65_536)

    def echo(self, status):
        self.answer(status, body=f"Cannot POST {self.path} with {self.headers['authorization']}")

    def babble(self):
        self.wfile.write(b"this is not HTTP\r\n\r\n")

    def drop(self):
        pass

    def log_message(self, *_):
        pass


@contextmanager
def receiving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.requests, receiver.address = [], f"127.0.0.1:{receiver.server_port}"
        if tls:
            receiver.socket = tls.wrap_socket(receiver.socket, server_side=True)
        threading.Thread(target=receiver.serve_forever, args=[0.05], daemon=True).start()
        yield receiver
        receiver.shutdown()


@pytest.fixture(scope="module")
def shared(module_client_db):
    server = Server(module_client_db)
    with receiving() as receiver:
        variables = {
            "DUELINE_ADDRESS": server.address,
            "DUELINE_POST": f"http://{receiver.address}{PATH}",
            "DUELINE_POST_SECRET": f"{OLD} {NEW}",
            "DUELINE_POST_HEADER": "Authorization: Bearer private-token\nX-Region: eu\n",
            # Nothing listens there, and loopback must be reached without it.
            "http_proxy": f"http://127.0.0.1:{free_port()}",
            "no_grpc_proxy": "127.0.0.1",
        }
        flags = ("--type", "t", "--type", "é t", "--capacity", 4, "--post-timeout", "4s")
        with Service("work", *flags, **variables) as worker:
            worker.wait_for("is connected")
            yield SimpleNamespace(api=server.api, worker=worker, receiver=receiver)
            assert worker.stop() == 0
            for hidden in ("private", receiver.address, OLD, "Traceback", "Unclosed"):
                assert hidden not in worker.log()
    server.api.close()
    server.stop()


@pytest.fixture
def api(shared):
    return shared.api


def start(api, retries=0, **order):
    policy = {"max_retries": retries, "base_delay_ms": 600_000, "backoff_randomization": 0}
    return api.enqueue("t", data=json.dumps(order), retry_policy=policy)


def failure(api, run_id):
    return json.loads(last_info(api, run_id, "FAILED"))


def requests_of(shared, run_id):
    return [each for each in shared.receiver.requests if each.headers["webhook-id"] == run_id]


def test_the_data_is_posted_with_a_signature_for_each_secret(shared, api):
    data = '{"body":  "thanks é"}\r\n'
    run_id = api.enqueue("é t", data=data, tenant_id=0, traceparent=TRACEPARENT)
    assert last_info(api, run_id) == "thanks é"

    [request] = requests_of(shared, run_id)
    assert (request.command, request.path, request.body) == ("POST", PATH, data.encode())
    for secret in (OLD, NEW):
        assert Webhook(secret).verify(request.body, dict(request.headers)) == json.loads(data)
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(request.body, dict(request.headers))
    assert dict(request.headers).items() >= {
        *{"content-type": "application/json", "authorization": "Bearer private-token"}.items(),
        *{"x-region": "eu", "dueline-type": "%C3%A9%20t", "dueline-tenant": "0"}.items(),
        *{"dueline-attempts": "0", "traceparent": TRACEPARENT}.items(),
    }


def test_binary_data_is_signed_as_it_is_and_no_cookie_is_kept(shared, api):
    last_info(api, start(api, status=204, headers={"set-cookie": "a=b"}))
    run_id = api.enqueue("t", binary_data=b"\xff\x00")
    assert last_info(api, run_id) == ""
    [request] = requests_of(shared, run_id)
    Webhook(NEW).verify(b"\xff\x00", dict(request.headers), json_parse=False)
    assert request.headers["content-type"] == "application/octet-stream"
    assert "cookie" not in request.headers


@pytest.mark.parametrize(
    ("header", "delay_s"),
    [
        *[("1200", 1_200), ("a date", 3_600), ("9" * 400, 86_400), ("-5", 600), ("soon", 600)],
        *[("0", 600), ("120", 600), ("Mon, 01 Jan 2001 00:00:00 GMT", 600)],
    ],
    ids=lambda value: str(value)[:6],
)
def test_the_next_try_waits_the_longer_of_retry_after_and_the_backoff(api, header, delay_s):
    if header == "a date":
        header = formatdate(time.time() + delay_s, usegmt=True)
    run_id = start(api, retries=1, status=429, headers={"retry-after": header})
    eventually(lambda: api.outcomes(run_id) == ["FAILED"])
    run = api.status(run_id)
    assert api.state(run_id) == "PENDING"
    assert run.run_at.seconds - time.time() == pytest.approx(delay_s, abs=30)


@pytest.mark.parametrize(("status", "pauses"), [(429, True), (503, True), (500, False)])
def test_an_overloaded_endpoint_pauses_its_runs_key(api, status, pauses):
    key, policy = f"endpoint-{status}", {"base_delay_ms": 600_000}
    data = f'{{"status": {status}}}'
    run_id = api.enqueue("t", data=data, concurrency_key=key, retry_policy=policy)
    eventually(lambda: api.outcomes(run_id) == ["FAILED"])
    assert (key in [pause.key for pause in api.ListPauses().pauses]) == pauses


def test_410_fails_for_good_and_other_statuses_are_retried(shared, api):
    gone = start(api, retries=3, status=410, body="unsubscribed")
    assert failure(api, gone) == {"message": "HTTP 410 Gone", "status": 410, "body": "unsubscribed"}
    assert api.outcomes(gone) == ["FAILED_PERMANENTLY"]

    policy = {"max_retries": 1, "base_delay_ms": 0}
    busy = api.enqueue("t", data='{"status": 503}', retry_policy=policy)
    assert failure(api, busy)["status"] == 503
    assert [each.headers["dueline-attempts"] for each in requests_of(shared, busy)] == ["0", "1"]


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(shared, api, status):
    run_id = start(api, status=status, headers={"location": "/moved"}, body="See /moved")
    info = failure(api, run_id)
    assert "redirects are not followed" in info["message"] and info["body"] == ""
    assert "/moved" not in [request.path for request in shared.receiver.requests]


def test_time_and_size_are_bounded(shared, api):
    hung, stalled, endless = (start(api, act=act) for act in ("hang", "stall", "flood"))
    mark, _, kept = last_info(api, endless).partition("\n")
    assert "over the limit of 256 KiB" in mark and kept == "x" * (256 * 1_024 - len(mark) - 1)
    assert failure(api, hung) == {"message": "the endpoint did not answer within 4s"}
    assert last_info(api, stalled).endswith("result: the reply broke off before its end]\nbegun")
    eventually(lambda: all(request.has_ended for request in shared.receiver.requests))


def test_a_reply_is_kept_whole_up_to_the_limit_on_results(api):
    body = json.dumps("x" * (256 * 1_024 - 2))
    assert last_info(api, start(api, body=body)) == body


def test_a_cancel_closes_the_connection(shared, api):
    run_id = start(api, act="hang")
    [request] = eventually(lambda: requests_of(shared, run_id))
    api.CancelRun(run_id=run_id)
    last_info(api, run_id, "CANCELLED")
    assert api.outcomes(run_id) == ["CANCELLED"]
    eventually(lambda: request.has_ended)


def test_no_run_shows_the_url_or_a_header(api):
    masked = f"Cannot POST {'*' * len(PATH)} with {'*' * len('Bearer private-token')}"
    assert failure(api, start(api, act="echo", status=404))["body"] == masked
    assert last_info(api, start(api, act="echo", status=200)) == masked
    at_the_cut = start(api, body="private-token" * 30_000)
    assert set(last_info(api, at_the_cut).partition("\n")[2]) == {"*"}
    for act, message in [
        ("babble", "the endpoint's reply is not valid HTTP"),
        ("drop", "the endpoint closed the connection without a reply"),
    ]:
        assert failure(api, start(api, act=act)) == {"message": message}


def test_an_endpoint_that_is_down_fails_the_try(live_server):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/"
        with Service("work", "--type", "t", "--post", url, "--address", live_server.address):
            info = failure(live_server.api, start(live_server.api))
    assert info == {"message": "cannot reach the endpoint: Connection refused"}


@pytest.mark.slow
def test_https_checks_the_certificate(live_server, tmp_path):
    authority, tls, api = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), live_server.api
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    flags = ("work", "--type", "t", "--address", live_server.address, "--post")
    with receiving(tls) as receiver:
        url = f"https://user:p%40ss@{receiver.address}/"
        with Service(*flags, url) as worker:
            assert "certificate is not trusted: unable to" in failure(api, start(api))["message"]
            worker.stop()
        with Service(*flags, url, SSL_CERT_FILE=str(tmp_path / "ca.pem")):
            assert last_info(api, start(api, body="safe")) == "safe"
    [request] = receiver.requests
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'user:p@ss').decode()}"
    assert "webhook-signature" not in request.headers


def test_the_manuals_command_posts_a_signed_run(live_server):
    require_program("openssl")
    script = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.S)[1]
    with receiving() as receiver:
        script = script.replace("127.0.0.1:8000", receiver.address)
        script = script.replace("dueline work", 'echo "$DUELINE_POST_SECRET"; exec "$@" work')
        shell = ["bash", "-c", script, "bash", *DUELINE]
        with Service(command=shell, DUELINE_ADDRESS=live_server.address) as worker:
            last_info(live_server.api, live_server.api.enqueue("invoice", data="{}"))
            secret = worker.log().splitlines()[0]
    [request] = receiver.requests
    assert Webhook(secret).verify(request.body, dict(request.headers)) == {}


def test_bad_options_are_refused_without_being_shown(cli):
    url = ("--post", "http://127.0.0.1:1/")
    for flags, words in [
        ((), "--exec or --post"),
        ((*url, "--exec", "true"), "--exec or --post"),
        (("--post", "private.test/hook"), "must be an http:// or https:// URL"),
        (("--post", "http://127.0.0.1:private/"), "must be an http:// or https:// URL"),
        ((*url, "--post-secret", "private key!"), "key in base64"),
        ((*url, "--post-secret", "whsec_"), "key in base64"),
        ((*url, "--post-header", "Bearer private"), "must be 'NAME: VALUE'"),
        ((*url, "--post-header", "A: private\r\nB: c"), "must be 'NAME: VALUE'"),
        ((*url, "--post-header", "Webhook-Id: private"), "webhook-id is set by the worker"),
        ((*url, "--post-header", "A: private", "--post-header", "a: b"), "one header twice"),
        (("--post", "http://a:private@127.0.0.1:1/", "--post-header", "Authorization: x"), "user"),
        ((*url, "--post-timeout", "0"), "more than 0"),
    ]:
        line = cli.refusal("work", "--type", "t", *flags, code=2)
        assert words in line and "private" not in line
