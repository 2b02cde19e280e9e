"""The gauge for autoscalers counts only the runs that another worker could start."""

import re

from dueline_server.telemetry import census
from tests.support.pages import blocks
from tests.support.web import Web


def startable(web):
    samples = web.scrape().matching("dueline_queue_startable_runs")
    return {each.labels["queue"]: each.value for each in samples}


def test_a_queues_pause_and_limits_bound_it(site, web, monkeypatch):
    api = site.api
    api.UpdateQueue(name="paused", paused=True)
    api.UpdateQueue(name="capped", concurrency_limit=3)
    api.UpdateQueue(name="rated", rate_limit={"runs": 4, "per_ms": 10_000})
    for queue in ("plain", "paused", "capped", "rated"):
        api.Enqueue(runs=[{"job_type": "work", "queue": queue}] * 6)
        api.reserve(queues=[queue])
    assert startable(web) == {"plain": 5, "paused": 0, "capped": 2, "rated": 3}
    site.advance(11)
    assert startable(web)["rated"] == 4
    monkeypatch.setattr(census, "MAX_QUEUES", 0)
    assert startable(web) == {"(other)": 5 + 2 + 4}


def test_it_leaves_out_runs_that_are_not_due_or_wait_for_a_key(site, web):
    rate = {"key": "api", "limit": 2, "per_ms": 60_000}
    for fields in {"delay_ms": 60_000}, {"concurrency_key": "k"}, {"rate_limits": [rate]}:
        site.api.Enqueue(runs=[{"job_type": "work", **fields}] * 5)
    assert startable(web) == {"default": 1 + 2}


def test_it_leaves_out_runs_enqueued_before_or_during_a_pause(site, web):
    api = site.api
    targets = {"job_type": "mail"}, {"tenant_id": 7}, {"key": "k"}
    runs = [
        {"job_type": "work"},
        {"job_type": "work", "tenant_id": 8},
        {"job_type": "mail"},
        {"job_type": "mail", "tenant_id": 7},
        {"job_type": "work", "tenant_id": 7},
        {"job_type": "work", "concurrency_key": "k"},
    ]
    api.Enqueue(runs=runs)
    for target in targets:
        api.Pause(**target)
    assert startable(web) == {"default": 2}
    api.Enqueue(runs=runs)
    assert startable(web) == {"default": 4}
    for target in targets:
        api.Resume(**target)
    site.advance()
    assert startable(web) == {"default": 11}


def test_the_manuals_query_adds_the_running_runs(sqlite_site):
    sqlite_site.api.Enqueue(runs=[{"job_type": "work"}] * 5)
    sqlite_site.api.reserve(2)
    read = Web(sqlite_site.running.http_url).scrape()
    selectors = re.findall(r"(\w+)\{(.*?)\}", blocks("production.md", "promql")[0])
    terms = [read(name, **dict(re.findall(r'(\w+)="(\w+)"', labels))) for name, labels in selectors]
    assert terms == [3, 2]
