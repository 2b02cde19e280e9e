"""A run's progress and log, as they grow."""

from tests.support.calls import result
from tests.support.web import Web

AT_THE_END = "return Math.abs(document.querySelector('.log').scrollTop) < 1"


def test_progress_and_log_follow_the_handler(sqlite_site, tab, visit):
    api = sqlite_site.api
    run_id = api.enqueue()
    [run] = api.reserve()
    lines = b"".join(b"<b>row %d\n" % n for n in range(100))
    progress = {"done": 250, "total": 1_000, "message": "<img src=x>"}
    api.heartbeat(run, output={"progress": progress, "log": lines})
    visit("/runs")
    assert tab.run("return document.querySelector('td progress').position") == 0.25

    visit(f"/runs/{run_id}")
    assert tab.texts("#progress .body") == ["25%, 250 of 1,000 <img src=x>"]
    more = {"progress": {"done": 1.5}, "progress_number": 1, "log": b"last"}
    api.heartbeat(run, output=more | {"log_offset": len(lines)})
    tab.refresh()
    assert tab.texts("#progress .body") == ["1.5 done"]
    assert tab.text("#log pre").endswith("<b>row 99\nlast")
    assert tab.run(AT_THE_END)
    tab.assert_clean()


def test_the_logs_of_earlier_tries_are_a_click_away(sqlite_site):
    api, web = sqlite_site.api, Web(sqlite_site.running.http_url)
    run_id = api.enqueue()
    for word in (b"first ", b"later "):
        [run] = api.reserve()
        api.ReportResult(results=[result(run, "RELEASED", output={"log": word * 12_000})])
    words = web.page(f"/runs/{run_id}").words
    assert "1 earlier try logged too" in words and "first first" not in words
    assert "Its first 6,464 bytes were not kept" in words
    assert "first first" in web.page(f"/runs/{run_id}", whole=1).words


def test_a_log_that_is_scrolled_up_holds_still_and_shows_no_colour_codes(sqlite_site, tab, visit):
    api = sqlite_site.api
    run_id = api.enqueue()
    [run] = api.reserve()
    lines = b"".join(b"\x1b[1;31mrow %d\x1b[0m\x1b]8;;file:///a\x07\n" % n for n in range(200))
    api.heartbeat(run, output={"log": lines})
    visit(f"/runs/{run_id}")
    assert tab.text("#log pre").startswith("row 0\nrow 1\n")
    top = "return document.querySelector('.log pre').getBoundingClientRect().top"
    tab.run("document.querySelector('.log').scrollTop = -1000")
    before = tab.run(top)

    api.heartbeat(run, output={"log": b"more\n" * 50, "log_offset": len(lines)})
    tab.refresh()
    assert tab.run(top) == before
    assert tab.text("#status") == "The log is on hold while it is scrolled up."
    tab.run("document.querySelector('.log').scrollTop = 0")
    tab.refresh()
    assert tab.text("#log pre").strip().endswith("more")
