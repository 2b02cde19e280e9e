"""A batch with megabytes of data, which is stored in several statements."""

import pytest

_RUNS = 7


@pytest.mark.parametrize("settings_differ", [False, True])
def test_each_run_keeps_its_data_its_settings_and_its_place(api, settings_differ):
    sent = [(bytes([n]) * 800_000 + b"\0\\", n if settings_differ else 1) for n in range(_RUNS)]
    runs = [{"job_type": "work", "binary_data": data, "tenant_id": tenant} for data, tenant in sent]

    ids = [run.id for run in api.Enqueue(runs=runs).runs]

    taken = [run for _ in ids for run in api.reserve()]
    assert [run.id for run in taken] == ids
    assert [(run.binary_data, run.tenant_id) for run in taken] == sent


def test_a_duplicate_at_its_end_doubles_none_of_the_runs_before(api):
    earlier = api.enqueue(data="earlier")
    runs = [{"job_type": "work", "data": "x" * 800_000} for _ in range(_RUNS)]

    answers = api.Enqueue(runs=[*runs, {"job_type": "work", "id": earlier}]).runs

    assert [run.duplicate for run in answers] == [False] * _RUNS + [True]
    assert [run.id for run in api.all_runs()] == [earlier, *(run.id for run in answers[:-1])]
