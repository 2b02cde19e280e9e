"""The limit on how deeply JSON is nested counts brackets only outside strings."""

import json

import pytest

from dueline_server.domain.errors import Invalid
from dueline_server.domain.limits import MAX_JSON_DEPTH, check_json


def nested(levels, text):
    """Lists and objects in turn. Each but the innermost has a shallow list and the text in it."""
    value = [text]
    for level in range(levels - 1):
        value = [[], text, value] if level % 2 else {text: [], "next": value, "last": text}
    return json.dumps(value, ensure_ascii=False)


@pytest.mark.parametrize("text", ["", "[[[{", "]}]", '"[', "\\", '\\"[', "\\\\", "é[\n"])
def test_the_limit_is_exact_whatever_the_strings_hold(text):
    deepest = nested(MAX_JSON_DEPTH, text)
    assert check_json("value", deepest) == deepest
    with pytest.raises(Invalid, match="nested deeper than the limit of 64"):
        check_json("value", nested(MAX_JSON_DEPTH + 1, text))
