"""All printing, so that users' text stays text and no secret gets out."""

import contextlib
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import typer

from dueline import (
    DuelineError,
    ManifestError,
    UnauthenticatedError,
    UnavailableError,
)
from dueline._command.words import as_text as as_text
from dueline._command.words import own_warnings as own_warnings

Item = TypeVar("Item")
Columns = Mapping[str, Callable[[Item], object]]

# Quicker work is over before a spinner could be read.
_SPINNER_AFTER_S = 0.5
# This leaves room for the text on a terminal of 80.
_BAR_COLUMNS = 24

_SECRET = re.compile(
    r"(?<=dl_)[\w-]{43}|(?<=password=)\S+|(?<=://)(?P<user>[^\s:/@]*:)\S*(?=@)", re.IGNORECASE
)


class CommandError(typer.TyperException):
    """Ends the command with one line and exit code 1."""


class FileError(DuelineError):
    """Ends the command with one line for each fault in a file, and exit code 1."""

    def __init__(self, source: str, faults: Sequence[str]) -> None:
        super().__init__(source, faults)
        self.source = source
        self.faults = faults

    def __str__(self) -> str:
        return f"{self.source}: {'; '.join(self.faults)}"


def say(line: str = "") -> None:
    _write(sys.stdout, as_text(line))


def say_block(text: str) -> None:
    """As `say`, but keeps line ends and tabs."""
    say_part(text if text.endswith("\n") else text + "\r\n")


def say_exactly(text: str) -> None:
    """A pipe or a file gets the text's own bytes. A terminal gets it as `say_block` shows it."""
    if sys.stdout.isatty():
        return say_block(text)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def say_part(text: str) -> None:
    """As `say_block`, but adds no line end."""
    lines = text.replace("\r\n", "\n").split("\n")
    shown = "\n".join("\t".join(map(as_text, line.split("\t"))) for line in lines)
    _write(sys.stdout, shown, end="")


def note(line: str) -> None:
    """An error, a warning or news of progress. It may quote a secret typed in the wrong place."""
    hidden = _SECRET.sub(lambda found: (found["user"] or "") + "***", line)
    _write(sys.stderr, f"dueline: {as_text(hidden)}")


def _write(stream: Any, text: str, end: str = "\n") -> None:
    encoding = stream.encoding or "utf-8"
    encodable = text.encode(encoding, "backslashreplace").decode(encoding)
    print(encodable, end=end, file=stream, flush=True)


def error_lines(error: DuelineError) -> list[str]:
    if isinstance(error, ManifestError | FileError):
        return [f"{error.source}: {fault}" for fault in error.faults]
    if isinstance(error, UnauthenticatedError):
        return [f"{error} (set it with --token or DUELINE_TOKEN)"]
    if isinstance(error, UnavailableError) and "failed to connect" in str(error):
        return [f"{error} (is `dueline serve` running at that --address, and does --tls match?)"]
    return [str(error)]


def say_json(value: Any, *, indent: int | None = 2) -> None:
    """Messages take protobuf's JSON form, with the field names of the API."""
    from google.protobuf.json_format import MessageToDict

    def as_object(message: Any) -> dict[str, Any]:
        return MessageToDict(
            message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    _write(sys.stdout, json.dumps(value, indent=indent, default=as_object))


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Rows as lines with their cells in columns. Nothing is cut, so ids can be copied."""
    from rich.cells import cell_len

    cells = [["-" if cell in ("", None) else as_text(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def table(items: Iterable[Item], columns: Columns[Item]) -> list[str]:
    return aligned([list(columns), *([cell(each) for cell in columns.values()] for each in items)])


def say_list(
    items: Iterable[Item], columns: Columns[Item], noun: str, *, as_json: bool, limit: int = 0
) -> None:
    with progress(f"Listing {noun}"):
        found = list(islice(items, min(limit + 1, sys.maxsize) if limit else None))
    shown = found[: limit or None]
    if as_json:
        say_json(shown)
    else:
        say_block("\n".join(table(shown, columns)) if shown else f"No {noun}.")
    if len(found) > len(shown):
        note(f"there are more than these {limit:,} {noun}; --limit 0 lists all")


def say_fields(fields: Mapping[str, object]) -> None:
    """One record, without the fields that are empty."""
    present = [(f"{name}:", value) for name, value in fields.items() if value not in ("", None)]
    say_block("\n".join(aligned(present)))


@contextlib.contextmanager
def progress(doing: str) -> Iterator["Activity"]:
    """On a terminal, work that turns out to be long gets a spinner and a clock until it is done."""
    activity = Activity(doing)
    if not sys.stderr.isatty():
        yield activity
        return
    with contextlib.ExitStack() as shown:
        timer = threading.Timer(_SPINNER_AFTER_S, lambda: shown.enter_context(activity.display()))
        timer.start()
        try:
            yield activity
        finally:
            timer.cancel()
            timer.join()


class Activity:
    """What a spinner says. Given a `fraction` from 0 to 1, it also has a bar."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fraction: float | None = None

    def display(self) -> contextlib.AbstractContextManager[object]:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        spinner, began = Spinner("dots"), time.monotonic()

        def line() -> Table:
            cells: list[Any] = [
                spinner,
                Text(as_text(self.text), no_wrap=True, overflow="ellipsis"),
            ]
            if (fraction := self.fraction) is not None:
                cells[1:1] = ProgressBar(1, fraction, _BAR_COLUMNS), f"{int(fraction * 100)}%"
            row = Table.grid(padding=(0, 1))
            row.add_row(*cells, str(timedelta(seconds=int(time.monotonic() - began))))
            return row

        console = Console(stderr=True)
        return Live(get_renderable=line, console=console, transient=True, redirect_stdout=False)
