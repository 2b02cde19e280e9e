"""The alerts that `AlertPolicy.on_output` raises."""

import json

from tests.support.calls import result


def alerts(api):
    return [json.loads(run.payload) for run in api.all_runs(job_type="alert")]


def run(api, log, outcome="SUCCEEDED", name="job", offset=0):
    run_id = api.RunNow(job_name=name).status.id
    [taken] = api.reserve()
    report = result(taken, outcome, output={"log": log, "log_offset": offset})
    # A worker sends a result again if the reply is lost.
    for _ in range(2):
        api.ReportResult(results=[report])
    return run_id


def test_each_run_that_logged_raises_one_alert_with_the_text(api):
    api.upsert(alert={"on_output": True, "after_failures": 5})
    api.upsert("unasked", alert={})
    run(api, b"")
    run(api, b"ignored", name="unasked")
    first = run(api, b"disk <90%> @channel \xff\n")
    second = run(api, b"no space", "FAILED")
    by_run = {alert["run_id"]: alert for alert in alerts(api)}
    assert len(alerts(api)) == 2
    assert by_run[first]["output"] == "disk <90%> @channel \ufffd\n"
    assert by_run[first]["text"] == (
        "Dueline job 'job' printed:\ndisk \u203990%\u203a @\u200bchannel \ufffd"
    )
    assert (by_run[second]["output"], by_run[second]["health"]) == ("no space", "ok")


def test_a_retried_run_alerts_when_it_ends_with_the_last_log_that_it_has(api):
    api.upsert(alert={"on_output": True}, retry_policy={"max_retries": 2, "base_delay_ms": 0})
    run(api, b"first", "FAILED")
    api.report(*api.reserve(), "FAILED", output={"log": b"second"})
    assert alerts(api) == []
    api.report(*api.reserve())
    assert [alert["output"] for alert in alerts(api)] == ["second"]


def test_a_long_output_says_what_was_dropped_and_its_text_fits_a_chat(api):
    api.upsert(alert={"on_output": True})
    run(api, b"x" * 60_000 + b"end", offset=1_000)
    [alert] = alerts(api)
    assert alert["output"].startswith("[dueline: the first 1,000 bytes were not kept]\nxxx")
    assert alert["text"].endswith("xend")
    assert len(alert["text"]) < 2_000
