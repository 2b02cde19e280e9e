"""`dueline host`."""

import json
import shutil
from contextlib import closing

import psutil

from tests.apps.programs import (
    invoke,
    job_names,
    last_info,
    schedule,
    write_app,
    write_manifest,
)
from tests.cli.command import Cli, Service
from tests.support.calls import Api
from tests.support.servers import DUELINE, create_token
from tests.support.tools import eventually

# The real command, with its waits shortened.
IMPATIENT = [
    DUELINE[0],
    "-c",
    "from dueline._hosting import host; from dueline_cli.main import main; "
    "host._LOOK_EVERY_S, host._GONE_AFTER_S, host._TURN_S = 0.05, 0.3, 0.3; "
    "raise SystemExit(main())",
]
UNTIL_GO = "touch began; until [ -e ../go ]; do sleep 0.02; done"


def test_an_app_that_never_ran_is_listed_fires_and_is_gone_between_firings(
    client_db, start_server, clock, tmp_path
):
    server = start_server(client_db, clock=clock)
    api, root = server.api, tmp_path / "apps"
    script = 'touch started; echo "$DUELINE_CAPABILITY $DUELINE_RUN_SCHEDULED_FOR $(pwd)"; cat'
    home = write_app(root, "meter", script, schedules=[schedule("meter", payload={"a": 1})])
    for name, auto_start in ("resident", "auto"), ("eager", True):
        write_app(root, name, auto_start=auto_start, schedules=[schedule(name)])
    write_app(root, "missing", entrypoint="python main.py")
    (write_app(root, "plain") / "main").chmod(0o644)
    (write_app(root, "windows") / "main").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    write_app(root, "misnamed").rename(root / "folder")
    write_manifest(write_app(root, "broken"), "{")
    write_app(root, "huge", schedules=[schedule("huge", payload={"a": "x" * 17 * 2**20})])
    stranger = api.enqueue()
    with Service("host", root, "--address", server.address) as host:
        host.wait_for("windows: ")
        assert job_names(api) == ["eager/tick", "meter/tick", "resident/tick"]
        assert not (home / "started").exists()
        for hour in (1, 2):
            server.advance(3_600)
            assert last_info(api, api.all_runs(job_name="meter/tick")[-1].id) == (
                f'meter.go 2027-01-01T0{hour}:00:00Z {home}\n{{"a":1, "caller": "meter"}}'
            )
            assert psutil.Process(host.process.pid).children(recursive=True) == []
        causes = {"missing": "not a command line", "plain": "chmod +x", "windows": "CRLF"}
        for name, cause in causes.items():
            assert cause in json.loads(last_info(api, invoke(api, name), "FAILED"))["message"]
        untouched = [stranger, api.all_runs(job_name="resident/tick")[0].id]
        assert [(api.state(run), api.outcomes(run)) for run in untouched] == [("PENDING", [])] * 2
        assert host.log().count("leaving it alone") == 2
        assert f"{root}/broken/manifest.json: is not valid JSON" in host.log()
        assert f"{root}/huge/manifest.json: " in host.log()
        assert f"{root}/folder/manifest.json: name: is 'misnamed'" in host.log()
        assert host.stop() == 0


def test_apps_come_change_and_go_under_one_capacity(live_server, tmp_path):
    api, root = live_server.api, tmp_path / "apps"
    root.mkdir()
    flags = ("--capacity", 2, "--address", live_server.address)
    with Service("host", root, *flags, command=IMPATIENT) as host:
        host.wait_for("Hosting")
        first = write_app(root, "a", UNTIL_GO, schedules=[schedule("a", cron="0 0 0 29 2 *")])
        host.wait_for("a: 1 created")
        held = invoke(api, "a")
        eventually((first / "began").exists)

        second = write_app(root, "b", UNTIL_GO)
        host.wait_for("b: capabilities changed")
        runs = [held, invoke(api, "b"), invoke(api, "b")]
        eventually((second / "began").exists)
        eventually(lambda: "WORKERS_BUSY" in str(api.Explain(run_id=runs[2])))
        assert [api.state(run) for run in runs] == ["RUNNING", "RUNNING", "PENDING"]
        (root / "go").touch()
        for run in runs:
            last_info(api, run)
        assert api.outcomes(held) == ["SUCCEEDED"]

        write_manifest(first, '{"name": "a", "schedules": 1}')
        host.wait_for("last good schedules")
        last_info(api, api.RunNow(job_name="a/tick").status.id)

        # A renamed app must wait for the old one to give up its capability.
        shutil.rmtree(first)
        write_app(root, "heir", "echo heir", provides=["a.go"])
        host.wait_for("heir: capabilities changed")
        assert job_names(api) == []
        assert last_info(api, invoke(api, "a")) == "heir\n"

        # A backlog does not keep the apps after it waiting.
        write_app(root, "b", "sleep 0.3")
        backlog = [invoke(api, "b") for _ in range(60)]
        last_info(api, invoke(api, "a"))
        assert api.state(backlog[-1]) == "PENDING"

        root.rename(tmp_path / "unmounted")
        host.wait_for("Cannot follow")
        assert [app.name for app in api.ListApps().apps] == ["b", "heir"]


def test_a_host_waits_out_outages_and_serves_an_app_whose_manifest_went_bad(
    live_server, start_server, tmp_path
):
    root = tmp_path / "apps"
    tick = schedule("bad", cron="0 0 0 29 2 *")
    live_server.api.ApplyManifest(
        manifest={"name": "bad", "provides": ["bad.go"], "schedules": [tick]}
    )
    write_app(root, "bad", "echo still", schedules=[tick | {"cron": "often"}])
    write_app(root, "good", "echo good")
    live_server.stop()
    with Service("host", root, "--address", live_server.address, command=IMPATIENT) as host:
        host.wait_for("Cannot follow")
        live_server.restart()
        host.wait_for("good: capabilities changed")
        api = live_server.api
        assert last_info(api, api.RunNow(job_name="bad/tick").status.id) == "still\n"

        live_server.stop()
        write_app(root, "later")
        host.wait_for("Cannot follow", 2)
        api = start_server(str(tmp_path / "empty.db"), listen=live_server.address).api
        host.wait_for("later: capabilities changed")
        assert last_info(api, invoke(api, "good")) == "good\n"


def test_a_confined_host_serves_what_its_token_allows_until_that_is_revoked(
    client_db, tmp_path, start_server
):
    db, root = client_db, tmp_path / "apps"
    token = create_token(db, "host", "admin", ["app/mine"])
    server = start_server(db, auth=True)
    write_app(root, "mine", "env")
    write_app(root, "theirs")
    with (
        Service("host", root, "--address", server.address, "--token", token) as host,
        closing(Api(server.address, token)) as api,
    ):
        host.wait_for("theirs/manifest.json: token:host may not")
        assert token not in last_info(api, invoke(api, "mine"))
        Cli()("token", "revoke", "host", "--db", db)
        assert host.process.wait(30) == 1
        assert "revoked" in host.log().splitlines()[-1]
        assert token not in host.log()
        assert "Traceback" not in host.log()


def test_a_host_with_no_apps_takes_no_runs_and_stops_cleanly(live_server, tmp_path):
    write_app(tmp_path / "apps", "resident", auto_start="auto")
    with Service("host", tmp_path / "apps", "--address", live_server.address) as host:
        host.wait_for("leaving it alone")
        assert not live_server.api.ListWorkers().workers
        assert host.stop() == 0


def test_host_refuses_what_is_not_a_folder_of_apps(cli, tmp_path):
    assert "not a folder" in cli.refusal("host", tmp_path / "absent")
    assert "one app's folder" in cli.refusal("host", write_app(tmp_path, "a"))
