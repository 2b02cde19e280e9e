"""`dueline work --post` behind a proxy. The proxy is a receiver on loopback that passes on nothing
but tunnels to another receiver, so the endpoint's name is never looked up."""

import base64
import select
import socket
import ssl
from contextlib import suppress

import pytest
import trustme

from tests.apps.programs import last_info
from tests.apps.test_post_command import Receiver, receiving
from tests.cli.command import Cli, Service

AUTHORITY = trustme.CA()
PROXY_USER = "ada:proxy-password"


def tls_for(name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert(name).configure_cert(context)
    return context


def tunnel(handler):
    handler.server.requests.append(handler)
    handler.answer()
    near = handler.connection
    with socket.create_connection(handler.server.tunnels_to) as far, suppress(OSError):
        while True:
            [source, *_], _, _ = select.select([near, far], [], [])
            if not (data := source.recv(65_536)):
                return
            (far if source is near else near).sendall(data)


@pytest.fixture
def post_one(sqlite_db, start_server, tmp_path, monkeypatch):
    """Runs a worker with these variables until it has posted one run."""
    monkeypatch.setattr(Receiver, "do_CONNECT", tunnel, raising=False)
    server = start_server(sqlite_db)
    (tmp_path / ".netrc").write_text("default login ada password netrc-password\n")
    (tmp_path / ".netrc").chmod(0o600)
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    common = {
        "DUELINE_ADDRESS": server.address,
        "HOME": str(tmp_path),
        "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
        "no_proxy": "other.test",
    }

    def post(url, **variables):
        with Service("work", "--type", "t", "--post", url, **common, **variables):
            assert last_info(server.api, server.api.enqueue("t", data='{"body": "ok"}')) == "ok"

    return post


def test_no_password_is_sent_from_netrc(post_one):
    with receiving() as proxy:
        post_one("http://hooks.test/a", http_proxy=proxy.address)
    [request] = proxy.requests
    assert request.path == "http://hooks.test/a"
    assert not {"authorization", "proxy-authorization"} & set(map(str.lower, request.headers))


def test_an_https_proxy_is_used_and_alone_gets_its_password(post_one):
    with receiving(tls_for("127.0.0.1")) as proxy, receiving(tls_for("hooks.test")) as endpoint:
        proxy.tunnels_to = endpoint.server_address
        post_one("https://hooks.test/a", https_proxy=f"https://{PROXY_USER}@{proxy.address}")
    [connect], [request] = proxy.requests, endpoint.requests
    assert (connect.command, connect.path) == ("CONNECT", "hooks.test:443")
    credentials = base64.b64encode(PROXY_USER.encode()).decode()
    assert connect.headers["proxy-authorization"] == f"Basic {credentials}"
    assert not {"authorization", "proxy-authorization"} & set(map(str.lower, request.headers))


def test_a_proxy_that_cannot_be_used_is_refused_and_not_gone_around(monkeypatch):
    monkeypatch.setenv("https_proxy", f"socks5://{PROXY_USER}@127.0.0.1:1080")
    monkeypatch.setenv("no_proxy", "other.test")
    refusal = Cli().refusal("work", "--type", "t", "--post", "https://hooks.test/a", code=2)
    assert "https_proxy" in refusal and "proxy-password" not in refusal
