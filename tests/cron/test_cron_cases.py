"""The recorded cases in cron-cases.jsonl, whose times come from an independent oracle."""

import json
from pathlib import Path

import pytest

from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.errors import Invalid
from tests.cron.instants import ticks

LINES = Path(__file__).with_name("cron-cases.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['cron']} {case['timezone']}")
def test_recorded_case(case):
    if case.get("refused"):
        with pytest.raises(Invalid):
            parse_schedule(case["cron"], case["timezone"])
    else:
        found = ticks(case["cron"], case["timezone"], case["after"], len(case["next"]))
        assert found == case["next"], case["why"]
