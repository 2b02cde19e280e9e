"""`dueline dev`: a server, a worker that reloads and a file of jobs, in one terminal."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from dueline import DuelineError
from dueline_cli import application, output, values
from dueline_cli.commands import job_sync
from dueline_cli.connection import DEFAULT_ADDRESS, Server
from dueline_cli.options import DEFAULT_DATABASE, argument, option

# These would lead the worker to some other server, or have it watch the source a second time.
_NOT_FOR_THE_WORKER = ("DUELINE_ADDRESS", "DUELINE_TOKEN", "DUELINE_TLS", "DUELINE_RELOAD")


def dev(
    modules: Annotated[list[str], argument("MODULE...", "Run these modules' tasks: shop.tasks.")],
    jobs: Annotated[
        Path | None, option("jobs", "Sync this TOML file of jobs at each change.", "FILE")
    ] = None,
    db: Annotated[str, option("db", "A SQLite file.", "PATH")] = DEFAULT_DATABASE,
    listen: Annotated[str, option("listen", "For gRPC.", "HOST:PORT")] = DEFAULT_ADDRESS,
    http: Annotated[
        str, option("http", "For the dashboard, or 'off'.", "HOST:PORT")
    ] = "127.0.0.1:7718",
    test_clock: Annotated[bool, option("test-clock", "Let `dueline advance` move time.")] = False,
    capacity: Annotated[int, option("capacity", "Most runs at once.", "N", min=1)] = 10,
    queue: Annotated[
        list[str] | None,
        option("queue", "Serve this queue; repeatable.  [default: the tasks' own]", "NAME"),
    ] = None,
    lifespan: Annotated[
        str | None, option("lifespan", "Entered each time the worker starts.", "MODULE:NAME")
    ] = None,
    middleware: Annotated[
        list[str] | None,
        option("middleware", "Wraps each try, the first outermost; repeatable.", "MODULE:NAME"),
    ] = None,
    grace: Annotated[str, option("grace", "How long runs get to finish at a reload.", "SPAN")] = (
        "2s"
    ),
) -> None:
    """Run a server, its dashboard and a worker that reloads, and print each run."""
    from dueline._command import importing, reloading, watching
    from dueline._local_server import LocalServer
    from dueline_cli.run_feed import printing_runs

    if "://" in db and not db.lower().startswith("sqlite"):
        raise typer.BadParameter("must be a SQLite file, to keep real data safe", param_hint="--db")
    python = application.find_python()
    names = importing.importable_names(modules)
    grace_s = values.milliseconds("--grace", grace) / 1_000
    flags = [f"--capacity={capacity}", f"--grace={grace}"]
    flags += [f"--lifespan={lifespan}"] if lifespan else []
    flags += [f"--queue={name}" for name in queue or ()]
    flags += [f"--middleware={name}" for name in middleware or ()]
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_FOR_THE_WORKER)}
    # The worker logs each failed try itself, so the server's warnings would only repeat it.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level="ERROR")

    with ExitStack() as stack:
        local = LocalServer(
            db,
            listen=listen,
            http=http,
            flags=["--test-clock"] if test_clock else [],
            program=[sys.executable, "-m", "dueline_cli"],
        )
        stack.callback(local.stop)
        address, dashboard_url = local.ready.result()
        server = Server(address)
        output.say(f"dueline: listening on {address}, storing in {db}")
        if dashboard_url:
            output.say(f"dueline: dashboard at {dashboard_url}")
        stack.enter_context(printing_runs(server))

        files = [jobs.resolve()] if jobs else []
        edits: Iterator[set[Path]] = stack.enter_context(closing(watching.edits(names, files)))
        if jobs:
            edits = _syncing(
                edits, files[0], lambda: job_sync.sync(server, str(jobs), allow_empty=True)
            )
        worker = [python, "-m", "dueline", *flags, "--", *names]
        reloader = reloading.Reloader(worker, variables | {"DUELINE_ADDRESS": address}, grace_s)
        if not reloader.follow(edits, must_load=True):
            # The worker has said why.
            raise typer.Exit(1)


def _syncing(
    edits: Iterator[set[Path]], file: Path, sync: Callable[[], None]
) -> Iterator[set[Path]]:
    """Passes on the edits of all other files. Only the first sync must succeed."""
    first = next(edits)
    sync()
    yield first
    for changed in edits:
        if file in changed:
            try:
                sync()
            except DuelineError as error:
                for line in output.error_lines(error):
                    output.note(line)
        yield changed - {file}
