"""Keeps the server in step with a folder of apps, and starts an app for each of its runs."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from dueline import (
    AppManifest,
    AsyncClient,
    AsyncContext,
    DeadlineExceededError,
    DuelineError,
    ManifestError,
    NotFoundError,
    PermissionDeniedError,
    Snooze,
    UnauthenticatedError,
    UnavailableError,
    Worker,
)
from dueline._command import words
from dueline._hosting import environment, folder
from dueline._hosting.runner import Runner, entrypoint_fault

log = logging.getLogger(__name__)

# Polling works on every file system, and a look costs one small read for each app.
_LOOK_EVERY_S = 0.5
# A deploy may delete a folder and copy it back, and retiring its jobs would forget their pauses.
_GONE_AFTER_S = 5.0
# How soon an app returns to a server that lost it, and a refused manifest is offered again.
_RECHECK_EVERY_S = 30.0
# A worker serves its queues in order, so while it is full another app goes first this often.
_TURN_S = 5.0


@dataclass
class _App:
    # The file as it was when last applied or refused; None if that is to be done again.
    handled: bytes | None = None
    last_good: AppManifest | None = None
    faults: list[str] = field(default_factory=list)
    missing_since: float | None = None

    @property
    def entrypoint(self) -> str | None:
        """None unless it is for this host to start."""
        if self.last_good is None or self.last_good.runs_own_worker:
            return None
        return self.last_good.entrypoint or None


class Host:
    def __init__(self, root: Path, client: AsyncClient, worker: Worker, runner: Runner) -> None:
        self.has_served = asyncio.Event()
        self._root = root
        self._client = client
        self._worker = worker
        self._runner = runner
        self._apps: dict[str, _App] = {}
        self._on_server: set[str] = set()
        self._present: set[str] = set()
        self._recheck_at = 0.0
        self._turn = 0
        self._turn_ends_at = 0.0
        worker.raw_handler()(self._start_app)

    async def _start_app(self, ctx: AsyncContext) -> str:
        name = environment.app_of(ctx.payload.queue)
        app, home = self._apps.get(name), self._root / name
        if app is None or app.entrypoint is None or app.missing_since or not home.is_dir():
            # It is being replaced or taken away, which is no fault of the run.
            raise Snooze(_LOOK_EVERY_S * 2)
        return await self._runner.run(ctx, home / app.entrypoint, home)

    async def follow(self) -> NoReturn:
        """Waits out any outage. Raises if the server refuses the token."""
        trouble = ""
        while True:
            try:
                await self._reconcile()
                trouble = ""
            except (UnauthenticatedError, PermissionDeniedError):
                raise
            except (DuelineError, OSError) as error:
                if not trouble:
                    log.warning("Cannot follow %s, and trying again: %s", self._root, error)
                trouble = str(error)
                # What comes back may be a restored database.
                self._recheck_at = 0.0
            self._subscribe()
            await asyncio.sleep(_LOOK_EVERY_S)

    def _subscribe(self) -> None:
        if not self._runner.is_full:
            self._turn_ends_at = time.monotonic() + _TURN_S
        elif time.monotonic() >= self._turn_ends_at:
            self._turn, self._turn_ends_at = self._turn + 1, time.monotonic() + _TURN_S
        served = sorted(
            name for name in self._present & self._apps.keys() if self._apps[name].entrypoint
        )
        first = self._turn % (len(served) or 1)
        self._worker.set_queues(list(map(environment.queue_of, served[first:] + served[:first])))
        if served:
            self.has_served.set()

    async def _reconcile(self) -> None:
        # If the folder cannot be read, runs wait on the server.
        self._present = set()
        found = await asyncio.to_thread(folder.manifests_in, self._root)
        self._present = set(found)
        if time.monotonic() >= self._recheck_at:
            self._on_server = {app.name async for app in self._client.list_apps()}
            self._recheck_at = time.monotonic() + _RECHECK_EVERY_S
            for name, app in self._apps.items():
                if app.faults or name not in self._on_server:
                    app.handled = None
        for name in sorted(self._apps.keys() - found.keys()):
            await self._retire_once_gone(name)
        for name, content in found.items():
            app = self._apps.setdefault(name, _App())
            app.missing_since = None
            if app.handled != content:
                await self._apply(name, app, content)
                app.handled = content

    async def _retire_once_gone(self, name: str) -> None:
        app = self._apps[name]
        app.missing_since = app.missing_since or time.monotonic()
        if time.monotonic() - app.missing_since < _GONE_AFTER_S:
            return
        if app.last_good:
            try:
                with contextlib.suppress(NotFoundError):
                    await self._client.delete_app(name)
                log.info("%s: its manifest is gone, so its schedules are retired", name)
            except PermissionDeniedError as refusal:
                log.error("%s: its manifest is gone, but its schedules stay: %s", name, refusal)
            self._offer_refused_again()
        self._on_server.discard(name)
        del self._apps[name]

    async def _apply(self, name: str, app: _App, content: bytes) -> None:
        path = self._root / name / folder.MANIFEST
        try:
            manifest = await asyncio.to_thread(folder.load_app, path.parent)
            with words.own_warnings():
                reply = await self._client.apply_manifest(manifest)
        except ManifestError as error:
            faults = [f"{error.source}: {fault}" for fault in error.faults]
            return self._refuse(name, app, content, faults)
        except (UnavailableError, DeadlineExceededError, UnauthenticatedError):
            raise
        except DuelineError as refusal:
            return self._refuse(name, app, content, [f"{path}: {refusal}"])
        app.last_good, app.faults = manifest, []
        self._on_server.add(name)
        log.info("%s: %s", name, words.applied(reply))
        for warning in reply.warnings:
            log.warning("%s: %s", path, warning)
        if manifest.runs_own_worker:
            log.info('%s: auto_start is "auto", so it runs its own worker; leaving it alone', name)
        elif app.entrypoint is None:
            log.warning("%s: names no entrypoint, so its runs wait for some other worker", path)
        elif fault := entrypoint_fault(path.parent / app.entrypoint):
            log.warning("%s: entrypoint %r: %s", path, app.entrypoint, fault)
        if reply.changed:
            self._offer_refused_again()

    def _refuse(self, name: str, app: _App, content: bytes, faults: list[str]) -> None:
        if app.last_good is None and name in self._on_server:
            # The host was restarted since the last good version, whose schedules still fire.
            app.last_good = folder.salvage(name, content)
        if faults != app.faults:
            for fault in faults:
                log.error("%s", fault)
            if app.last_good:
                log.warning("%s: its last good schedules stay as they are", name)
        app.faults = faults

    def _offer_refused_again(self) -> None:
        """A capability that another app has just given up may be what stood in their way."""
        for app in self._apps.values():
            if app.faults:
                app.handled = None
