"""What a program printed reaches `--wait` exactly, or is said to be incomplete."""

import subprocess

import pytest

from tests.cli.command import Cli, Service, environment
from tests.support.servers import DUELINE, Server

LIMIT = 256 * 1_024


@pytest.fixture(scope="module")
def cli(module_client_db):
    """Runs of the type `echo` print their data."""
    server = Server(module_client_db)
    with Service("work", "--type", "echo", "--exec", "cat", DUELINE_ADDRESS=server.address):
        yield Cli(server.address)
    server.api.close()
    server.stop()


def echoed(cli, data, *flags):
    return cli.attempt("enqueue", "echo", "-", "--wait", *flags, stdin=data)


def test_output_is_whole_up_to_the_limit_on_results(cli):
    text = "é" * (LIMIT // 2)
    assert echoed(cli, text.encode())[:2] == (0, text)


@pytest.mark.parametrize(
    "text", ["x" * (LIMIT + 1), "".join(f"{n}\n" for n in range(100_001))], ids=["byte", "lines"]
)
def test_output_past_the_limit_is_marked_and_waiting_for_it_fails(cli, text):
    result = echoed(cli, text.encode())
    assert result.code == 6 and "succeeded, but its result is incomplete" in result.err
    assert text.endswith(result.out) and len(result.out) > LIMIT - 200
    as_json = echoed(cli, text.encode(), "--json")
    assert as_json.code == 6 and '"info": "[dueline: incomplete result: ' in as_json.out


def test_output_that_is_not_text_is_not_passed_off_as_whole(cli):
    result = echoed(cli, b"\x1f\x8b")
    assert result.code == 6 and "not UTF-8" in result.err


def test_a_pipe_gets_the_exact_bytes_whatever_the_locale(cli):
    data = "café\r\n\x1b[1m\0no line end".encode()
    variables = environment(DUELINE_ADDRESS=cli.address, LC_ALL="C", PYTHONIOENCODING="ascii")
    command = [*DUELINE, "enqueue", "echo", "-", "--wait"]
    done = subprocess.run(command, input=data, env=variables, capture_output=True, check=True)
    assert done.stdout == data
