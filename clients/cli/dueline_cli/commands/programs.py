"""The commands that run programs and tasks: `host` and `work`."""

import os
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import dueline
from dueline._command.options import OPTIONS, SESSION_OPTIONS, TASK_OPTIONS, WORKER_OPTIONS
from dueline_cli import application
from dueline_cli.commands.post_settings import PostSettings
from dueline_cli.connection import Server
from dueline_cli.options import argument, is_from_environment, option
from dueline_cli.output import CommandError, FileError

# Cron starts each command on time whatever else is running, and so does a worker of commands.
_COMMANDS_AT_ONCE = 100


def host(
    server: Server,
    settings: Annotated[dict[str, Any], SESSION_OPTIONS],
    root: Annotated[Path, argument("DIR", "Holds a folder for each app, with its manifest.json.")],
    capacity: Annotated[int, option("capacity", "Most runs at once.", "N", min=1)] = 8,
) -> None:
    """Keep apps' manifests applied, and start each app only to run."""
    from dueline._hosting.runner import Runner
    from dueline._hosting.service import host_until_signal

    if not root.is_dir():
        raise CommandError(f"{root} is not a folder")
    if (root / "manifest.json").is_file() and not any(root.glob("*/manifest.json")):
        raise CommandError(f"{root} is one app's folder; give the folder that holds it")
    connection = server.settings()
    worker = dueline.Worker(**connection, **settings, capacity=capacity)
    # Not resolved, so that a deploy can point a link at a new release.
    host_until_signal(worker, Runner(connection, capacity), connection, root.absolute())


def work(
    context: typer.Context,
    server: Server,
    settings: Annotated[dict[str, Any], WORKER_OPTIONS],
    posting: PostSettings,
    task_settings: Annotated[dict[str, Any], TASK_OPTIONS],
    modules: Annotated[
        list[str] | None, argument("[MODULE]...", "Run these modules' tasks, as in shop.tasks.")
    ] = None,
    job_types: Annotated[
        list[str] | None, option("type", "Take runs of this type; repeatable.", "TYPE")
    ] = None,
    command: Annotated[
        str | None,
        option("exec", "Run by /bin/sh, with the run's data on standard input.", "COMMAND"),
    ] = None,
    jobs: Annotated[
        Path | None,
        option(
            "jobs",
            f"Run the commands in this file of jobs, {_COMMANDS_AT_ONCE} at once by default.",
            "FILE",
        ),
    ] = None,
) -> None:
    """Run Python tasks or jobs' commands, or make any program or URL a worker.

    For a program or a URL, exit 0 or 2xx is success, and the output is the result.
    """
    has_program = job_types or command is not None or posting.post is not None
    if jobs and (modules or has_program):
        if not is_from_environment(context, "jobs"):
            cause = "takes no MODULE, --type, --exec or --post; start a worker for each"
            raise typer.BadParameter(cause, param_hint="--jobs")
        jobs = None
    if modules:
        if has_program:
            raise typer.BadParameter("takes no --type, --exec or --post", param_hint="MODULE")
        if application.is_installed_as_tool():
            _become_applications_worker(context, modules)
        from dueline._command.running import run_modules

        return run_modules(modules, server.settings() | settings | task_settings)

    from dueline._hosting.runner import Runner
    from dueline._hosting.service import post_until_signal, work_until_signal

    for each in TASK_OPTIONS:
        if context.params[each.key] and not is_from_environment(context, each.key):
            raise typer.BadParameter("is only for a MODULE", param_hint=f"--{each.name}")
    if jobs:
        return _run_commands(server, {"capacity": _COMMANDS_AT_ONCE} | settings, jobs)
    if not job_types:
        raise typer.BadParameter("give one of them", param_hint="MODULE or --type or --jobs")
    if (command is None) == (posting.post is None):
        raise typer.BadParameter("give one of the two", param_hint="--exec or --post")
    # An empty command would succeed at every run without doing it.
    for name, value in ("--exec", command), *(("--type", each) for each in job_types):
        if value is not None and not value.strip():
            raise typer.BadParameter("is empty", param_hint=name)
    worker = dueline.Worker(**server.settings(), **settings)
    if command is None:
        post_until_signal(worker, posting.endpoint(context), job_types)
    else:
        runner = Runner(server.settings(), settings.get("capacity", 1))
        work_until_signal(worker, runner, job_types, command)


def _become_applications_worker(context: typer.Context, modules: list[str]) -> NoReturn:
    """Replaces this process by `python -m dueline`, which reads the same options and variables."""
    flags = []
    for each in OPTIONS:
        value = context.params[each.key]
        # What came from a variable stays there, as other users can read a command line.
        if value in (None, False) or is_from_environment(context, each.key):
            continue
        if each.metavar is None:
            flags.append(f"--{each.name}")
        else:
            flags += [f"--{each.name}={one}" for one in (value if each.is_repeatable else [value])]
    python = application.find_python()
    os.execv(python, [python, "-m", "dueline", *flags, "--", *modules])


def _run_commands(server: Server, settings: dict[str, Any], file: Path) -> None:
    from dueline._hosting.job_commands import Command, CommandSet, JobCommands
    from dueline._hosting.runner import Runner
    from dueline._hosting.service import run_commands_until_signal
    from dueline_cli.job_file.commands import run_type_of
    from dueline_cli.job_file.reading import read_job_file

    def read() -> CommandSet:
        found, by_job = read_job_file(str(file)), {}
        for job in found.jobs:
            if keys := found.commands.get(job.job_name):
                variables = {name: str(value) for name, value in keys.pop("env", {}).items()}
                by_job[job.job_name] = Command(**keys, queue=job.pool or "default", env=variables)
        if not by_job:
            raise FileError(str(file), ["has no job with a command; for tasks, give their MODULE"])
        return CommandSet(run_type_of(found.owner), by_job)

    if (file.exists() and not file.is_file()) or str(file) == "-":
        raise typer.BadParameter(
            "must be a file, which the worker reads again when it changes", param_hint="--jobs"
        )
    # Not resolved, so that a deploy can point a link at a new release.
    commands = JobCommands(file.absolute(), read, settings.get("queues", []))
    worker = dueline.Worker(**server.settings(), **settings)
    run_commands_until_signal(worker, Runner(server.settings(), settings["capacity"]), commands)
