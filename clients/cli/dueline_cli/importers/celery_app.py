"""Loads a Celery application as `celery beat` does, without reaching its broker."""

import ast
import contextlib
import logging
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from celery import Celery
from celery.app.utils import find_app

from dueline._command.importing import reporting
from dueline_cli.output import CommandError

# Parsing every module of a large application would take seconds.
_MAY_HOLD_ENTRIES = re.compile(rb"""["']schedule["']|beat_schedule|add_periodic_task""")


class _HandlerErrors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


@contextlib.contextmanager
def _raising_from_signals() -> Iterator[None]:
    """Celery only logs the error of a signal's handler, which may have been adding schedules."""
    log, handler = logging.getLogger("celery.utils.dispatch.signal"), _HandlerErrors()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
    if handler.errors:
        raise handler.errors[0]


def load_app(name: str) -> Any:
    """`name` is what `celery -A` takes. Raises DuelineError or CommandError."""
    if os.getcwd() not in sys.path and not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd())
    with reporting(f"cannot load {name}"), _raising_from_signals():
        app = find_app(name)
        if isinstance(app, Celery):
            app.loader.import_default_modules()
            app.finalize()
            # Reading a setting sends the signal on which many applications add their schedules.
            app.conf.get("beat_schedule")
    if not isinstance(app, Celery):
        raise CommandError(f"{name} is not a Celery application; give what `celery -A` takes")
    return app


def places_of(names: Collection[str]) -> dict[str, str]:
    """The file and line of each entry whose name is written once in the code below this folder."""
    found: dict[str, list[str]] = {}
    for path in _own_modules():
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            code = path.read_bytes()
            for node in ast.walk(ast.parse(code)) if _MAY_HOLD_ENTRIES.search(code) else ():
                for text in _entry_names_in(node):
                    if isinstance(text, ast.Constant) and text.value in names:
                        found.setdefault(str(text.value), []).append(f"{path}, line {text.lineno}")
    return {name: places[0] for name, places in found.items() if len(places) == 1}


def _own_modules() -> list[Path]:
    folder, modules = os.path.join(os.getcwd(), ""), list(sys.modules.values())
    files = {str(getattr(each, "__dict__", {}).get("__file__")) for each in modules}
    own = [file for file in files if file.startswith(folder) and "site-packages" not in file]
    return [Path(file.removeprefix(folder)) for file in own if file.endswith(".py")]


def _entry_names_in(node: ast.AST) -> Iterator[ast.expr | None]:
    """An entry is named by a key of beat_schedule, or by `add_periodic_task(name=...)`."""
    match node:
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(value, ast.Dict) and any(
                    isinstance(each, ast.Constant) and each.value == "task" for each in value.keys
                ):
                    yield key
        case ast.Subscript(ast.Attribute(attr="beat_schedule"), key, ast.Store()):
            yield key
        case ast.Call(ast.Attribute(attr="add_periodic_task"), keywords=keywords):
            yield from (keyword.value for keyword in keywords if keyword.arg == "name")
