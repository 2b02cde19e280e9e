"""Takes a JSON object apart without changing the text of any member."""

import json
import re
from collections.abc import Iterator

_PUNCTUATION = re.compile(r"[\s,:]*")
# Only the ends of values are wanted, so a number of any length stays text.
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)


def members(valid_object: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the whole text of each member of a JSON object."""

    def next_token(position: int) -> int:
        skipped = _PUNCTUATION.match(valid_object, position)
        assert skipped
        return skipped.end()

    end = valid_object.index("{") + 1
    while valid_object[start := next_token(end)] != "}":
        name, end = _SCANNER.raw_decode(valid_object, start)
        _, end = _SCANNER.raw_decode(valid_object, next_token(end))
        yield name, valid_object[start:end]
