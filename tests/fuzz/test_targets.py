"""The fuzz targets keep working, with no need of the fuzzer."""

import importlib

import pytest

from tests.fuzz import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_its_seeds_and_has_some_accepted_and_some_refused(name):
    target = importlib.import_module(f"tests.fuzz.{name}")
    assert set(map(target.check, target.SEEDS)) == {True, False}
