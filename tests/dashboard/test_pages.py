"""What the pages show, on both databases."""

import html
import json
import re

import pytest

from dueline_server.web import history
from tests.support.calls import result
from tests.support.tools import eventually
from tests.support.web import Web


def cells(answer):
    strip = answer.body.partition('<div class="strip"')[2].partition("</div>")[0]
    return [kind for kind in re.findall(r'class="cell is-(\w+)"', strip) if kind != "none"]


def next_page(answer):
    link = re.search(r'href="([^"]+)">Next page', answer.body)
    return link and html.unescape(link[1])


def test_an_empty_server_says_so_on_every_page(web):
    for path, words in {
        "/": "Nothing is scheduled yet",
        "/jobs": "No jobs yet",
        "/runs": "No runs yet",
        "/queues": "No queues yet",
        "/workers": "No worker has connected yet",
        "/apps": "No apps yet",
    }.items():
        assert words in web.page(path).words


def test_a_job_shows_its_schedule_in_words_and_its_recent_ticks(site, web):
    api = site.api
    api.upsert(cron_expr="*/5 * * * *", overlap_policy="OVERLAP_POLICY_SKIP")
    for outcome in ("SUCCEEDED", "FAILED", "CANCELLED"):
        site.advance(300)
        api.report(api.reserve()[0], outcome)
    for _ in range(3):
        site.advance(300)

    listed = web.page("/jobs")
    assert "Every 5 minutes" in listed.words
    assert cells(listed) == ["succeeded", "failed", "cancelled", "pending", "skipped", "skipped"]
    assert "2 Earlier runs were unfinished" in web.page("/job", name="job").words

    site.advance(86_400)
    assert cells(web.page("/jobs")) == ["skipped"] * 20


def test_the_overview_plots_throughput_and_names_what_is_stuck(site, web):
    api = site.api
    api.Enqueue(runs=[{"job_type": "work"}] * 9)
    api.enqueue(queue="media")
    taken = api.reserve(7)
    api.ReportResult(results=[*map(result, taken[:3]), result(taken[3], "FAILED_PERMANENTLY")])
    web.page("/")
    api.report(taken[4])
    site.advance(120)
    api.report(api.reserve()[0])

    for _ in range(2):
        page = web.page("/")
        assert re.findall(r"(\d\d:\d\d):00 UTC: (\d+) succeeded, (\d+) failed", page.body) == [
            ("00:02", "1", "0"),
            ("00:00", "4", "1"),
        ]
    assert "Backlog 4 Oldest due run 2 min Running 0" in page.words
    assert "No worker is connected to media , where work has been due for 2 min" in page.words


def test_the_backlog_is_sampled_while_nobody_looks(database, start_server, clock, monkeypatch):
    monkeypatch.setattr(history, "_SAMPLE_EVERY_S", 0.01)
    monkeypatch.setattr(history, "_REST_PER_SECOND_COUNTING", 0)
    server = start_server(database, clock=clock, http="127.0.0.1:0")
    web = Web(server.running.http_url)
    server.api.Enqueue(runs=[{"job_type": "work", "concurrency_key": "k"}] * 4)

    def line_reaches_the_top_before_now():
        server.advance(1)
        points = re.search(r'<polyline points="([^"]+)"', web.page("/").body)[1].split()
        return any(point.endswith(",0.0") for point in points[:-1])

    eventually(line_reaches_the_top_before_now)


def test_a_run_shows_its_tries_its_children_and_why_it_waits(site, web):
    api = site.api
    run_id = api.enqueue(binary_data=b"\0\xff", retry_policy={"backoff_randomization": 0})
    [run] = api.reserve(worker_id="w1")
    api.enqueue("kid", parent={"run_id": run.id, "lease_token": run.lease_token})
    api.report(run, "FAILED", info=json.dumps({"message": "boom", "traceback": "line 41"}))
    words = web.page(f"/runs/{run_id}").words
    for expected in ("Try 1 failed", "failed w1", "boom", "line 41", "00 ff", "pending kid"):
        assert expected in words


@pytest.mark.parametrize(
    "info", ["", "plain", "[" * 4_000, '{"message": "\\ud800"}', '{"message": 1}', "9" * 5_000]
)
def test_any_info_can_be_shown(site, info):
    api, web = site.api, Web(site.running.http_url)
    run_id = api.enqueue(data="x" * 2**20)
    api.report(api.reserve()[0], "FAILED_PERMANENTLY", info=info)
    assert "and 1,040,384 more characters" in web.page(f"/runs/{run_id}").words
    assert "Latest failures" in web.page("/").words


def test_lists_are_filtered_and_paged(site, web):
    site.api.Enqueue(runs=[{"job_type": "a&b"}] * 60 + [{"job_type": "other"}] * 5)
    first = web.page("/runs", job_type="a&b", state="pending")
    second = web.page(next_page(first))
    assert [page.words.count("pending a&b") for page in (first, second)] == [50, 10]
    assert "other" not in second.words
    assert next_page(second) is None


def test_departed_workers_do_not_crowd_out_connected_ones(site):
    api, web = site.api, Web(site.running.http_url)
    for number in range(53):
        api.reserve(worker_id=f"old-{number}")
    api.ListWorkers()
    site.advance(60)
    api.subscribe(worker_id="young")
    words = web.page("/workers").words
    assert words.index("young connected") < words.index("old-")
    assert "And 3 more that left earlier" in words


def test_bad_requests_are_told_what_is_wrong(site):
    web = Web(site.running.http_url)
    for path, status, words in [
        ("/runs/42", 400, "Run: "),
        ("/runs?state=lost", 400, "State: 'lost' is not one of pending"),
        ("/runs?queue=%00", 400, "Queue: "),
        ("/jobs?page=%ff", 400, "Page: "),
        ("/job", 400, "Job: is required"),
        ("/job?name=nope", 404, "nope"),
        ("/jobs/pause", 404, "no such page"),
        ("/%ff%00", 404, "no such page"),
    ]:
        answer = web.get(path)
        assert (answer.status, words in answer.words) == (status, True), answer.words
    assert web.post("/jobs/pause", job_name="x" * 70_000).status == 413
    assert web.request("POST", "/jobs/pause", b"job_name=\xff").status == 404


def test_a_button_that_came_too_late_says_why(site, web):
    run_id = site.api.enqueue()
    answer = web.post("/runs/retry", run_id=run_id)
    assert (answer.status, "pending" in answer.words) == (409, True)
