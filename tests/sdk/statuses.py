"""Reading how a run ended."""

import json

from dueline import Outcome

WAIT_S = 30


def outcomes(status):
    return [Outcome.Name(info.outcome).removeprefix("OUTCOME_") for info in status.run_info]


def info(status):
    return json.loads(status.run_info[-1].info)
