"""What holds for every command."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import typer

from dueline import JobPayload, __version__
from dueline._hosting.environment import about
from dueline_cli import values
from dueline_cli.main import app, main
from tests.cli.command import Cli, Service, Terminal, environment
from tests.support.servers import create_token
from tests.support.tools import free_port


def all_options(command):
    for each in getattr(command, "commands", {}).values():
        yield from (option for option in each.params if option.param_type_name == "option")
        yield from all_options(each)


def test_every_option_is_a_variable_that_no_child_is_given():
    options = list(all_options(typer.main.get_command(app)))
    for option in options:
        assert option.envvar == "DUELINE_" + option.opts[0][2:].upper().replace("-", "_")
    now = datetime.now(UTC)
    run = JobPayload("i", "t", "", "app/a", 0, 0, now, now, now, 1, actor_json="1", job_name="j")
    run.scheduled_for = now
    assert len(about(run)) == 10
    assert not about(run).keys() & {option.envvar for option in options}


def test_a_variable_that_steers_a_command_is_announced(cli, api):
    result = cli.attempt("enqueue", "t", DUELINE_QUEUE="stray", DUELINE_JSON="1")
    assert api.status(json.loads(result.out)["id"]).queue == "stray"
    assert result.err == "dueline: --queue is set by DUELINE_QUEUE in the environment\n"
    assert cli.attempt("enqueue", "t", "--queue", "q", DUELINE_QUEUE="stray").err == ""


def test_client_commands_do_not_import_the_server(server, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a"}')
    script = """if True:
        import sys
        from dueline_cli.main import main
        assert main(["--help"]) == 0 and "grpc" not in sys.modules
        for line in ("jobs", "enqueue t", "runs", "top", "apply .", "cron @daily"):
            assert main(line.split()) == 0
        import dueline._hosting.service
        assert not {"dueline_server", "sqlalchemy", "croniter"} & set(sys.modules)
    """
    variables = environment(DUELINE_ADDRESS=server.address)
    subprocess.run([sys.executable, "-c", script], env=variables, cwd=tmp_path, check=True)


def test_users_text_cannot_act_on_the_terminal(cli, api):
    nasty = "\x1b]0;title\x07\x9b2J\r\u202e[bold]"
    api.upsert("[bold]名前\u202e", params_json=json.dumps(nasty, ensure_ascii=False))
    run_id = api.enqueue(data=nasty)
    api.report(api.reserve()[0], info=f"one\n\t{nasty}")
    shown = [
        cli("jobs"),
        cli("jobs", "get", "[bold]名前\u202e"),
        cli("runs", "get", run_id),
        cli("runs", "get", run_id, "--json"),
        cli.refusal("jobs", nasty, code=2),
    ]
    for text in shown:
        assert "[bold]" in text
        assert not set(text) & set("\x1b\x07\x9b\r\u202e")
    with Terminal("runs", "get", run_id, "--wait", "--address", cli.address) as terminal:
        terminal.wait_for("one\r\n\t\\x1b]0;title\\x07")
    assert json.loads(shown[3])["payload"] == nasty


def test_mistakes_get_one_line(cli):
    assert "'jobs'" in cli.refusal("job", code=2)
    assert "`dueline runs list -h`" in cli.refusal("runs", "list", "--nope", code=2)
    assert "after the command" in cli.refusal("--address", cli.address, "jobs", code=2)
    assert "HOST:PORT" in cli.refusal("jobs", "--address", "http://127.0.0.1/x")
    assert "job_name" in cli.refusal("jobs", "get", "not-utf8-\udcff")
    address = f"127.0.0.1:{free_port()}"
    line = cli.refusal("jobs", "--address", address)
    assert address in line
    assert "dueline serve" in line
    assert cli("jobs", "--address", f"{address},{cli.address}") == "No jobs.\n"


def test_a_token_and_mutual_tls_are_given_after_the_command(client_db, start_server, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert(f"{name}.test")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    token = create_token(client_db, "ops", "viewer")
    files = {"tls_cert": tmp_path / "server.pem", "tls_key": tmp_path / "server.key"}
    cli = Cli(start_server(client_db, auth=True, tls_client_ca=ca, **files).address)
    tls = ["--tls-ca", ca, "--tls-server-name", "server.test"]
    tls += ["--tls-client-cert", tmp_path / "client.pem"]
    tls += ["--tls-client-key", tmp_path / "client.key"]
    assert cli("jobs", "list", *tls, "--token", token) == "No jobs.\n"
    assert "--token" in cli.refusal("jobs", "list", *tls)
    assert "viewer" in cli.refusal("enqueue", "t", *tls, DUELINE_TOKEN=token)
    assert "--tls" in cli.refusal("jobs", "list", "--token", token)
    with Service("jobs", "--tls", "--address", cli.address) as distrustful:
        assert distrustful.process.wait(60) == 1
        [line] = distrustful.log().splitlines()
        assert "handshake" in line


def test_cron_gives_the_servers_answer_without_one(cli, offline):
    ask = ("cron", "30 2 * * *", "--timezone", "Europe/Berlin", "--after", "2027-03-27T00:00Z")
    assert offline(*ask, "--count", 2).splitlines()[1:] == [
        "  Sat 2027-03-27T02:30:00+01:00",
        "  Sun 2027-03-28T03:00:00+02:00",
    ]
    assert offline.json(*ask) == cli.json(*ask)
    assert cli(*ask, "--address", f"127.0.0.1:{free_port()}") == offline(*ask)
    assert offline.refusal("cron", "0 0 30 2 *") == cli.refusal("cron", "0 0 30 2 *")


def test_version_and_help(offline):
    assert offline("--version") == f"dueline {__version__}\n"
    assert "enqueue" in offline(DUELINE_VERSION="1")
    assert "backfill" in offline("jobs", "--help")


def test_the_shell_can_complete_commands_and_options(capsys, monkeypatch):
    monkeypatch.setenv("_DUELINE_COMPLETE", "complete_bash")
    for typed, offered in ("dueline jobs b", "backfill"), ("dueline runs retry --dr", "--dry-run"):
        monkeypatch.setenv("COMP_WORDS", typed)
        monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
        with pytest.raises(SystemExit):
            main([])
        assert capsys.readouterr().out.split() == [offered]


def test_serve_refuses_bad_settings_in_one_line(offline, sqlite_db):
    serve = ("serve", "--db", sqlite_db, "--listen", "127.0.0.1:0", "--http", "off")
    assert "--retention" in offline.refusal(*serve, "--retention", "a week", code=2)
    assert "--log-format" in offline.refusal(*serve, "--log-format", "xml", code=2)


def test_spans_and_times_are_read_as_typed():
    spans = {"0": 0, "250ms": 250, " 1.5 H ": 5_400_000, "1h 30m": 5_400_000, "2d": 172_800_000}
    assert {text: values.milliseconds("-", text) for text in spans} == spans
    for text in ("2027-01-31T09:00Z", "2027-01-31 09:00:00 utc", "2027-01-31T10:00+01:00"):
        assert values.moment("-", text) == datetime(2027, 1, 31, 9, tzinfo=UTC)
    before = datetime.now(UTC)
    assert before <= values.moment("-", "-2h") + timedelta(hours=2) <= values.moment("-", "now")
    for text in ("", "2027-01-31", "01/02/2027", "+5", "+999999999999d", "0001-01-01T00:00+01:00"):
        with pytest.raises(typer.BadParameter):
            values.moment("-", text)
