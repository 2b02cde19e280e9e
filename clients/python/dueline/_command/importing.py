"""Imports the user's code, and says in one line what keeps it from loading."""

import contextlib
import importlib
import os
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dueline._errors import InvalidArgumentError
from dueline._handler import Task

# Frames in these are passed over, in search of the user's own line.
_LIBRARY_PATHS = (
    "<",
    str(Path(__file__).parents[1]) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
)


def importable_names(typed: Iterable[str]) -> list[str]:
    """The modules' names, once this folder is among the places that Python imports from."""
    # `python -m` has done this already, and the `dueline` script has not.
    if os.getcwd() not in sys.path and not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd())
    return [_module_name(each) for each in typed]


def _module_name(typed: str) -> str:
    """Takes "shop/tasks.py", as a shell completes it, for "shop.tasks"."""
    if not (typed.endswith(".py") or "/" in typed or os.sep in typed):
        return typed
    parts = Path(os.path.relpath(typed).removesuffix(".py")).parts
    if not parts or os.pardir in parts:
        raise InvalidArgumentError(
            f"{typed} is not below this folder; start the worker where its modules can be imported"
        )
    return ".".join(parts).removesuffix(".__init__")


def tasks_in(modules: Iterable[str]) -> list[Task[..., Any]]:
    """The tasks that the modules define or import."""
    tasks = []
    for name in modules:
        with reporting(f"cannot import {name}"):
            module = importlib.import_module(name)
        # isinstance would wake a lazy object, such as Django's settings.
        found = [each for each in vars(module).values() if issubclass(type(each), Task)]
        if not found:
            raise InvalidArgumentError(
                f"{name} has no tasks; decorate its functions with dueline's @task, "
                "or import some that are"
            )
        tasks += found
    return list(dict.fromkeys(tasks))


def resolve(option: str, name: str) -> Any:
    with reporting(f"{option}: cannot load {name}"):
        found = pkgutil.resolve_name(name)
    if not any(hasattr(found, each) for each in ("__call__", "__enter__", "__aenter__")):
        raise InvalidArgumentError(f"{option}: {name} is not a function; write MODULE:NAME")
    return found


@contextlib.contextmanager
def reporting(what_failed: str) -> Iterator[None]:
    """Turns whatever importing raises into InvalidArgumentError."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InvalidArgumentError(f"{what_failed}: {cause}{_place_of(error)}") from error


def _place_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_PATHS)]
    if isinstance(error, SyntaxError) or not own:
        return ""
    return f" ({own[-1].filename}, line {own[-1].lineno})"
