"""Inputs on which a parser was once at fault."""

import pytest
import typer

from dueline._command.values import milliseconds
from dueline.v1.service_pb2 import EnqueueRequest, ListRunsRequest
from dueline_cli.values import moment
from dueline_server.api.json_requests import decode_json
from dueline_server.domain.errors import Invalid
from dueline_server.store.urls import parse_target
from tests.fuzz import wire

# A parser that is quadratic in this many characters would outlast the tests' timeout.
LONG = 1_000_000


def test_half_a_character_in_an_enum_is_refused_by_name():
    with pytest.raises(Invalid, match="state: must be one of JOB_STATE_"):
        decode_json(ListRunsRequest, rb'{"state": "\ud800"}')


def test_a_span_with_endless_decimals_is_refused_as_a_span():
    with pytest.raises(ValueError, match="is not a span such as"):
        milliseconds(f"1.{'5' * 5_000}h")


def test_a_time_with_a_long_gap_is_refused():
    with pytest.raises(typer.BadParameter, match="is not a time such as"):
        moment("--at", f"2027-01-31{' ' * LONG}x")


def test_a_path_with_many_colons_is_read():
    assert parse_target("--db", "a:" * LONG).name == "a:" * LONG


def test_a_false_flag_that_is_padded_does_not_make_a_batch_independent():
    batch = EnqueueRequest(runs=[wire.placed_run(labels=65)]).SerializeToString()
    tag = bytes([EnqueueRequest.INDEPENDENT_FIELD_NUMBER << 3])
    assert wire.scanned(EnqueueRequest, batch + tag + b"\x81\x00").independent
    assert wire.scanned(EnqueueRequest, batch + tag + b"\x80\x00") is None
