"""Makes this process a worker, from its settings to its exit."""

import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from dueline._client import fork_support
from dueline._command import importing, reloading, watching
from dueline._command.init import reap_orphans_if_init
from dueline._worker.worker import Worker

log = logging.getLogger("dueline.worker")

_DEFAULT_GRACE_S = 20.0


def run_modules(modules: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Runs the tasks of these modules. `settings` is what `options.read` returns."""
    names = importing.importable_names(modules)
    run(lambda **arguments: Worker(tasks=importing.tasks_in(names), **arguments), names, settings)


def run(build: Callable[..., Worker], modules: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Runs the worker that `build` makes of `Worker`'s arguments. Raises DuelineError."""
    arguments = dict(settings)
    reap_orphans_if_init()
    grace_s = arguments.get("grace", _DEFAULT_GRACE_S)
    has_watcher = reloading.join_watcher(grace_s)
    if arguments.pop("reload", False) and not has_watcher:
        command = [sys.executable, *sys.orig_argv[1:]]
        with closing(watching.edits(modules)) as edits:
            reloading.Reloader(command, os.environ, grace_s).follow(edits)
        return
    if not arguments.get("processes"):
        # This comes before the user's modules, which may use a client as they are imported.
        fork_support.allow_handlers_to_fork()
    if lifespan := arguments.get("lifespan"):
        arguments["lifespan"] = importing.resolve("--lifespan", lifespan)
    middleware = arguments.get("middleware", ())
    arguments["middleware"] = [importing.resolve("--middleware", name) for name in middleware]
    log_level = arguments.pop("log_level", None)
    worker = build(**arguments)
    _start_logging(log_level)
    log.info("Tasks: %s", ", ".join(sorted(worker._adapters)))
    worker.run()


def _start_logging(level: str | None) -> None:
    """An application that has set up its own logging keeps it, but for a level that was asked."""
    root = logging.getLogger()
    if not root.handlers:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level="INFO")
    if level:
        root.setLevel(level)
