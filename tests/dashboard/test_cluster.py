"""The main paths on PostgreSQL, with two servers taking turns behind nginx with TLS."""

import re
from urllib.parse import urlsplit

import trustme

from tests.dashboard import scenes
from tests.dashboard.scenes import sample_backlog
from tests.dashboard.test_finding import fail
from tests.runs.steps import enqueue_many, ids
from tests.support.calls import Api
from tests.support.proxies import nginx_block_in, nginx_with
from tests.support.servers import create_token
from tests.support.tools import free_port
from tests.support.web import Web


def test_an_operator_works_through_the_proxy(postgres_db, start_server, clock, tab, tmp_path):
    servers = [start_server(postgres_db, clock=clock, http="127.0.0.1:0", auth=True) for _ in "ab"]
    token = create_token(postgres_db, "ada", "admin")
    api = Api(servers[0].address, token, servers[0].api.channel)
    api.upsert("finance-invoice-019")
    fail(api, 60, "SMTP is down")
    port, pem = free_port(), tmp_path / "own.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    first, second = (urlsplit(server.running.http_url).netloc for server in servers)
    upstreams = {"10.0.0.1:7718": first, "10.0.0.2:7718": second}

    with nginx_with(port, nginx_block_in("dashboard.md", upstreams, port, pem)) as proxy:
        tab.open(f"https://{proxy.address}/")
        tab.type("token", token)
        tab.click("Sign in")
        assert [cookie["secure"] for cookie in tab.driver.get_cookies()] == [True]
        tab.click("Retry all…", "#failures")
        tab.click("Retry 60 runs")
        assert tab.text("#notice") == "Retried 60 runs."

        tab.click("Jobs", "nav")
        tab.type("name_contains", "Invoice ")
        tab.click("Filter")
        # The same form, posted to each server, makes one run.
        webs = [Web(server.running.http_url, token) for server in servers]
        form = webs[0].page("/jobs").form("/jobs/run")
        assert len({web.post("/jobs/run", **form).notice for web in webs}) == 1
        tab.click("Run now")
        assert len(api.all_runs(job_name="finance-invoice-019")) == 2
        tab.click("Cancel")
        assert tab.text("#notice").startswith("Cancelled run")

        servers[1].stop()
        tab.click("Runs", "nav")
        api.enqueue("newcomer")
        tab.refresh()
        assert (tab.text("#total"), tab.texts("#status")) == ("63 runs", [""])


def test_a_question_from_one_server_is_answered_at_the_other(postgres_db, start_server, clock, tab):
    first, second = (start_server(postgres_db, clock=clock, http="127.0.0.1:0") for _ in "ab")
    api, other = first.api, Web(second.running.http_url)
    [path] = scenes.workflow(first)
    tab.open(first.running.http_url + path)
    assert tab.texts(".timeline .took")[:4] == ["60 s", "9 min so far", "58.4 s", "5 min so far"]
    assert "58.4 s" in other.page(path).words
    stale = other.page(path).form("/runs/signal")
    tab.type("data_json", "true")
    tab.click("Send the signal")
    assert other.post("/runs/signal", **stale, data_json="false").notice.startswith("Sent nothing")

    later = enqueue_many(api, 40, "remind", delay_ms=5_000)
    enqueue_many(api, 2, "remind")
    asked = Web(first.running.http_url).page("/confirm/cancel", state="due", job_type="remind")
    first.advance(5)
    assert other.post("/runs/cancel-all", **asked.form("/runs/cancel-all")).notice == (
        "Cancelled 2 runs."
    )
    assert ids(api.all_runs(job_type="remind", due=True)) == later

    tab.open(second.running.http_url + path)
    tab.click("Cancel", ".title")
    api.enqueue("announce", after=[path.removeprefix("/runs/")])
    tab.click("Cancel them")
    assert tab.text("h1") == "Cancel this run and 22 other runs?"
    tab.click("Cancel them")
    assert tab.text("#notice").endswith("22 other runs go with it.")


def test_the_backlog_plot_is_the_same_everywhere_and_survives(postgres_db, start_server, clock):
    first = start_server(postgres_db, clock=clock, http="127.0.0.1:0")
    for _ in range(3):
        first.api.Enqueue(runs=[{"job_type": "work"}] * 5)
        first.advance(600)
        sample_backlog(first)
    second = start_server(postgres_db, clock=clock, http="127.0.0.1:0")
    first.restart()
    lines = {
        re.search(r'<polyline points="([^"]+)"', Web(server.running.http_url).page("/").body)[1]
        for server in (first, second)
    }
    [line] = lines
    assert line.endswith("66.67,75.0 83.33,50.0 100.0,25.0")
