"""Turns a program's output or an endpoint's reply into a result, marked if it is not all there.

The work is done by then, so the run succeeds. The mark is the result's first line, where every
reader sees it and no parser of the output can miss it.
"""

from typing import Literal

# The server's limit on a result.
MAX_RESULT_BYTES = 256 * 1024
_MARK_START, _MARK_END = "[dueline: incomplete result: ", "]\n"


def result_of(output: bytes, kept: Literal["first", "last"], *, broke_off: bool = False) -> str:
    """`kept` is the end that survives if the output is over the limit."""
    text = output.decode(errors="replace")
    encoded = text.encode()
    if len(encoded) > MAX_RESULT_BYTES:
        fault = f"the output was over the limit of 256 KiB, and this is its {kept} part"
    elif broke_off:
        fault = "the reply broke off before its end"
    elif encoded != output:
        fault = "bytes that are not UTF-8 were replaced"
    else:
        return text
    mark = _MARK_START + fault + _MARK_END
    room = MAX_RESULT_BYTES - len(mark)
    # The cut may split a character.
    return mark + (encoded[:room] if kept == "first" else encoded[-room:]).decode(errors="ignore")


def split_mark(result: str) -> tuple[str, str]:
    """Returns why a result is incomplete, which is empty if it is whole, and the output in it."""
    if not result.startswith(_MARK_START):
        return "", result
    fault, _, output = result.removeprefix(_MARK_START).partition(_MARK_END)
    return fault, output
