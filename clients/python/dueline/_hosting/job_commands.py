"""Runs the commands of a file of jobs, for `dueline work --jobs`.

The server holds no command. A run names its job, which only the server can set, and the worker
looks that name up in its own copy of the file.
"""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from dueline import AsyncContext, DuelineError, Failure, PermanentFailure, Worker
from dueline._hosting.child import Launch
from dueline._hosting.runner import Runner

if TYPE_CHECKING:
    import pwd

log = logging.getLogger(__name__)

# Polling works on every file system, and a look costs one call of stat.
_LOOK_EVERY_S = 1.0
_ROOT = 0
# Another user's command inherits only these, since root's other variables may hold secrets.
_SHARED_WITH_OTHER_USERS = ("DUELINE_", "TRACEPARENT", "LANG", "LC_", "PATH", "TZ")


@dataclass(frozen=True)
class Command:
    """A job's keys that stay on the worker's machine, and the queue of its runs."""

    command: str
    queue: str
    env: Mapping[str, str]
    shell: str = "/bin/sh"
    # Relative to the file's folder. A leading ~ is the home of the command's user.
    directory: str = "."
    user: str = ""
    input: str = ""


class CommandSet(NamedTuple):
    run_type: str
    by_job: Mapping[str, Command]


class CannotRun(DuelineError):
    """The file has a command that this worker could not start."""


class JobCommands:
    def __init__(self, file: Path, read: Callable[[], CommandSet], queues: list[str]) -> None:
        """With no `queues`, it serves those of the file. Raises DuelineError."""
        self._file = file
        self._read = read
        self._chosen_queues = queues
        self._version = self._version_on_disk()
        self._commands = self._checked(read())
        self._refreshing = asyncio.Lock()

    def attach(self, worker: Worker, runner: Runner) -> None:
        self._worker, self._runner = worker, runner
        worker.raw_handler(self._commands.run_type)(self._run)
        worker.set_queues(self._queues())

    async def follow(self) -> NoReturn:
        log.info("Running the commands in %s", self._file)
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            await self._refresh()

    def _queues(self) -> list[str]:
        in_file = {command.queue for command in self._commands.by_job.values()}
        return self._chosen_queues or sorted(in_file)

    def _checked(self, commands: CommandSet) -> CommandSet:
        for name, command in commands.by_job.items():
            if command.user and command.queue in (self._chosen_queues or [command.queue]):
                try:
                    _account_for(command.user)
                except CannotRun as error:
                    raise CannotRun(f"{self._file}: job {name!r}: user: {error}") from None
        return commands

    def _version_on_disk(self) -> tuple[int, ...]:
        try:
            found = self._file.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    async def _refresh(self) -> None:
        """A file with a fault leaves the last good commands in force."""
        async with self._refreshing:
            if (version := self._version_on_disk()) == self._version:
                return
            self._version = version
            try:
                commands = self._checked(await asyncio.to_thread(self._read))
                if commands.run_type != self._commands.run_type:
                    raise CannotRun(f"{self._file}: owner: has changed; restart this worker")
                self._commands = commands
                self._worker.set_queues(self._queues())
            except DuelineError as error:
                log.error("Keeping the commands as they were: %s", error)
            else:
                log.info("Read %s again", self._file)

    async def _run(self, ctx: AsyncContext) -> str:
        name = ctx.payload.job_name
        if not name:
            raise PermanentFailure("only a job's run starts a command; use `dueline run JOB`")
        if ctx.data.strip() != b"{}":
            raise PermanentFailure("a command takes no params; run its job without them")
        # A deploy may write the file and sync it within one look.
        await self._refresh()
        if (command := self._commands.by_job.get(name)) is None:
            raise Failure(f"job {name!r} has no command in this worker's {self._file.name}")
        try:
            launch = self._launch(command, self._runner.variables_for(ctx))
        except CannotRun as error:
            raise Failure(str(error)) from None
        log.info("Run %s starts the command of job %r", ctx.run_id, name)
        return await self._runner.launch(ctx, launch)

    def _launch(self, command: Command, variables: dict[str, str]) -> Launch:
        account = _account_for(command.user) if command.user else None
        other = account if account and account.pw_uid != os.geteuid() else None
        if other:
            variables = {
                k: v for k, v in variables.items() if k.startswith(_SHARED_WITH_OTHER_USERS)
            }
        if account:
            variables |= {"HOME": account.pw_dir, "USER": command.user, "LOGNAME": command.user}
        variables |= {"SHELL": command.shell, **command.env}

        folder = Path(command.directory)
        if folder.parts[:1] == ("~",):
            folder = Path(variables.get("HOME") or Path.home(), *folder.parts[1:])
        folder = self._file.parent / folder
        if not os.path.isdir(folder):
            raise CannotRun(f"directory: {folder} is not a folder")
        program = shlex.join(["exec", command.shell, "-c", command.command])
        return Launch(program, folder, variables, command.input.encode(), other, like_cron=True)


def _account_for(user: str) -> "pwd.struct_passwd":
    """Raises CannotRun unless this process is that user, or can become it."""
    import pwd  # Windows lacks it, and the SDK must still import there.

    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise CannotRun(f"this machine has no user {user!r}") from None
    if os.geteuid() not in (_ROOT, account.pw_uid):
        raise CannotRun(
            f"this worker cannot become {user!r}; start it as that user or as root, or give "
            "each user's jobs a queue of their own and choose one with --queue"
        )
    return account
