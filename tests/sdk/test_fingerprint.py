"""The text by which two tries compare a value."""

import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, HttpUrl

from dueline._fingerprint import fingerprint_text


class Page(BaseModel):
    url: HttpUrl
    tags: set[str]


@dataclass
class Bill:
    total: Decimal
    due: date


def test_keys_and_sets_are_sorted():
    value = {"z": Page(url="https://example.com/", tags={"b", "c", "a"}), 7: (b"\0", None)}
    assert fingerprint_text(value) == (
        '{"7":["AA==",null],"z":{"tags":["a","b","c"],"url":"https://example.com/"}}'
    )
    assert fingerprint_text(Bill(Decimal("9.90"), date(2030, 1, 2))) == (
        '{"due":"2030-01-02","total":"9.90"}'
    )


@pytest.mark.parametrize("value", [threading.Lock(), print, Bill, {"db": object()}])
def test_what_has_no_json_form_has_no_fingerprint(value):
    assert fingerprint_text(value) is None


def test_a_cycle_has_no_fingerprint_and_an_iterator_is_not_read():
    cycle, numbers = [], iter([1, 2])
    cycle.append(cycle)
    assert fingerprint_text(cycle) is fingerprint_text(numbers) is None
    assert list(numbers) == [1, 2]
