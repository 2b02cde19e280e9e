"""A numeric that SQL puts in a run's data reaches a task with every digit."""

from decimal import Decimal

from dueline import task
from dueline.testing import call_handler


@task
def bill(ctx, total: Decimal, cents: int) -> str:
    return f"{total} {cents}"


def test_numerics_keep_their_digits(caller, api):
    run_id = caller.value(
        "SELECT dueline.enqueue('bill', to_jsonb(sale)) "
        "FROM (SELECT 99999999999999.99 AS total, 99999999999999.99 * 100 AS cents) AS sale"
    )
    trial = call_handler(bill, api.status(run_id).payload)
    assert trial.result == "99999999999999.99 9999999999999999"
