"""The worker: its settings, its handlers, and how it is run and stopped."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from dueline._client import fork_support
from dueline._client.clients import AsyncClient, Client
from dueline._client.endpoint import Endpoint, Tls
from dueline._errors import InvalidArgumentError
from dueline._fields import MAX_WORKER_QUEUES, build, check_name
from dueline._handler import Handler, Task
from dueline._worker import log_capture
from dueline._worker.adapters import Adapter
from dueline._worker.batch_executor import BatchExecutor
from dueline._worker.event_loop import run_to_end
from dueline._worker.executor import ANY_TYPE, Executor, UserCode
from dueline._worker.health import Health, HealthEndpoint
from dueline._worker.invoker import Invoker
from dueline._worker.lifespan import Lifespan
from dueline._worker.local_executor import LocalExecutor
from dueline._worker.middleware import Middleware, check_middleware
from dueline._worker.output_sender import OutputSender
from dueline._worker.processes import child
from dueline._worker.processes.pool import ProcessPool
from dueline._worker.server_calls import DirectLink
from dueline._worker.session import Session
from dueline._worker.signals import on_exit_signals
from dueline.v1 import worker_pb2

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# The most that the field holds, which leaves the amount to the server.
_ANY_PREFETCH = 2**31 - 1


class Worker:
    """Takes runs from a server and calls your handlers. Delivery is at least once."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        tasks: Iterable[Handler[..., Any]] = (),
        queues: str | Sequence[str] | None = None,
        capacity: int = 1,
        worker_id: str | None = None,
        region: str | None = None,
        labels: Mapping[str, str] | None = None,
        lease_ms: int = 30_000,
        grace: float = 20.0,
        keepalive: float = 10.0,
        token: str | None = None,
        tls: Tls | bool | None = None,
        lifespan: Lifespan | None = None,
        middleware: Iterable[Middleware] = (),
        deploy_window: float | None = None,
        processes: bool = False,
        max_runs_per_process: int | None = None,
        prefetch: int | None = None,
        capture_logs: int | str | None = None,
        health_address: str | int | None = None,
    ) -> None:
        """Connects only when it is run.

        Args:
            address: As for `Client`, and so are `token` and `tls`.
            tasks: What `@task` made. More can be added with `handler` and `raw_handler`.
            queues: Served in this order. Default: its tasks' queues, and "default" for handlers.
            capacity: Most total weight of the runs held at once; a run weighs 1 by default.
            worker_id: A label for people. Default: the host's name and the process id.
            region: Lets it take runs that ask for this region.
            labels: Lets it take runs whose placement asks for these.
            lease_ms: How long the server waits for a silent worker; 1,000 to 3,600,000.
            grace: Seconds for handlers to finish, and results to be stored, when the worker stops.
            keepalive: Seconds of quiet before it checks the stream, and then waits for an answer.
            lifespan: Returns a plain or async context manager, which is entered once in each
                process that runs handlers. What it yields is `ctx.state`.
            middleware: Each takes `ctx` and returns a context manager to wrap the try in. The
                first is the outermost.
            deploy_window: Seconds for which a run whose data does not fit is snoozed rather than
                failed, from when any worker first found that. Default 300.
            processes: Runs handlers in `capacity` child processes, one try at a time each, so that
                one that hangs can be killed and one that crashes harms no other.
            max_runs_per_process: Replaces a child after this many tries. Default: never.
            prefetch: Most weight of runs to hold unstarted, beyond the capacity, so that a freed
                handler need not wait for the server; 0 for none. Default: what it will soon start.
            capture_logs: Adds the `logging` records of this level and above that a handler makes to
                its try's log. Default: none.
            health_address: Answers `GET /healthz` and `/livez` here while it runs. It is HOST:PORT,
                or a port on loopback. Default: it opens no port.
        """
        for name, value in ("capacity", capacity), ("lease_ms", lease_ms), ("keepalive", keepalive):
            if not value > 0:
                raise InvalidArgumentError(f"{name}: must be above 0, not {value}")
        window = deploy_window or 0
        prefetch = _ANY_PREFETCH if prefetch is None else prefetch
        for name, value in ("grace", grace), ("deploy_window", window), ("prefetch", prefetch):
            if not value >= 0:
                raise InvalidArgumentError(f"{name}: must not be negative, but is {value}")
        if max_runs_per_process is not None:
            if not processes:
                raise InvalidArgumentError("max_runs_per_process: needs processes=True")
            if not (isinstance(max_runs_per_process, int) and max_runs_per_process > 0):
                raise InvalidArgumentError(
                    f"max_runs_per_process: must be an int above 0, not {max_runs_per_process!r}"
                )
        self._endpoint = Endpoint(address, token, tls)
        self._client_settings: dict[str, Any] = {"token": token, "tls": tls}
        self._spec = build(
            worker_pb2.Worker,
            worker_id=worker_id,
            capacity=capacity,
            prefetch=prefetch,
            auto_prefetch=True,
            region=region,
            labels=labels,
            lease_ms=lease_ms,
        )
        self._queues = None if queues is None else _queue_names(queues) or ["default"]
        self._grace_s = grace
        self._keepalive_s = keepalive
        self._lifespan = lifespan
        self._middleware = list(middleware)
        self._deploy_window_s = deploy_window
        self._capture_level = log_capture.checked_level(capture_logs)
        self._health_endpoint = (
            None if health_address is None else HealthEndpoint(health_address, self._health)
        )
        self._processes = processes
        self._max_runs_per_process = max_runs_per_process
        self._adapters: dict[str, Adapter] = {}
        self._task_queues: dict[str, str] = {}
        self._stop_asked = False
        self._session: Session | None = None
        if isinstance(tasks, Handler):
            raise InvalidArgumentError(f"tasks: must be a list; write tasks=[{tasks.name}]")
        # A task that two modules import may be listed twice.
        for each in dict.fromkeys(tasks):
            if not isinstance(each, Handler):
                raise InvalidArgumentError(f"tasks: {each!r} is not a task; decorate it with @task")
            self._add(each)

    @overload
    def handler(self, function: Callable[P, R], /, *, name: str | None = None) -> Handler[P, R]: ...
    @overload
    def handler(self, name: str, /) -> Callable[[Callable[P, R]], Handler[P, R]]: ...
    @overload
    def handler(
        self, /, *, name: str | None = None
    ) -> Callable[[Callable[P, R]], Handler[P, R]]: ...
    def handler(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Registers a plain or async function, under its own name unless it is given one.

        It is called with `ctx`, then the keys of the JSON object in the run's data as keywords.
        What it returns is stored as JSON.
        """
        if isinstance(function, str | None):
            return lambda decorated: self.handler(decorated, name=function or name)
        handler: Handler[..., Any]
        if isinstance(function, Task):
            handler = function._named(name or function._given_name)
        elif isinstance(function, Handler):
            handler = Handler(function._function, name or function.name)
        else:
            handler = Handler(function, name)
        self._add(handler)
        return handler

    def raw_handler(self, *job_types: str) -> Callable[[F], F]:
        """Registers a plain or async function for these types; with none, for every other type.

        It is called with `ctx` alone, and the text that it returns is stored as it is.
        """
        if not all(isinstance(job_type, str) and job_type for job_type in job_types):
            raise InvalidArgumentError("job_types: must be names; for any type, use raw_handler()")

        def register(function: F) -> F:
            for job_type in dict.fromkeys(job_types or [ANY_TYPE]):
                self._register(job_type, Adapter(function))
            return function

        return register

    def _register(self, job_type: str, adapter: Adapter) -> None:
        if self._session:
            raise RuntimeError("handlers must be registered before the worker runs")
        if job_type in self._adapters:
            both = " and ".join(map(_full_name, (self._adapters[job_type], adapter)))
            raise InvalidArgumentError(
                f"{job_type or 'any type'}: already has a handler; {both} have one name"
            )
        self._adapters[job_type] = adapter

    def _add(self, handler: Handler[..., Any]) -> None:
        self._register(handler.name, handler._adapter)
        self._spec.script_sig_hashes[handler.name] = handler.sig_hash
        if isinstance(handler, Task):
            self._task_queues[handler.name] = handler.queue
            self._spec.tasks[handler.name].CopyFrom(handler._declaration())

    def run(self) -> None:
        """Works until SIGTERM, SIGINT or `stop()`, and then drains. A second signal ends the grace.

        It waits out any outage, and raises only if a server refuses its token or its settings.
        """
        run_to_end(self.run_async(handle_signals=True))

    async def run_async(self, *, handle_signals: bool = False) -> None:
        """`run` on your own event loop. Cancelling it drains with no grace."""
        if self._session:
            raise RuntimeError("the worker is already running")
        code = self._user_code()
        session = self._session = Session(
            self._endpoint, self._describe(), self._served_queues, self._grace_s, self._keepalive_s
        )
        try:
            if self._stop_asked:
                return
            with (
                on_exit_signals(session.signal) if handle_signals else contextlib.nullcontext(),
                self._answering_probes(),
            ):
                addresses = self._endpoint.addresses
                async with AsyncClient(addresses, **self._client_settings) as async_client:
                    with Client(addresses, **self._client_settings) as client:
                        executor = self._executor(code, client, async_client)
                        await session.run(executor, OutputSender(async_client._heartbeat))
        finally:
            self._session = None
            self._stop_asked = False

    @property
    def is_ready(self) -> bool:
        """Whether it is connected to a server and takes runs. Safe from any thread."""
        return self._health() is Health.OK

    def _health(self) -> Health:
        session = self._session
        return session.health if session else Health.DISCONNECTED

    def _answering_probes(self) -> contextlib.AbstractContextManager[None]:
        endpoint = self._health_endpoint
        return endpoint.serving() if endpoint else contextlib.nullcontext()

    def stop(self) -> None:
        """Begins the drain and returns at once. Safe from any thread, and from a handler."""
        self._stop_asked = True
        if session := self._session:
            session.stop()
        elif self._processes and child.current:
            child.current.send("worker_call", "stop")

    def set_queues(self, queues: str | Sequence[str]) -> None:
        """Changes the queues, even while running; with none, it takes no runs. Held runs go on.

        Returns at once, and is safe from any thread.
        """
        self._queues = _queue_names(queues)
        if session := self._session:
            session.queues_changed()
        elif self._processes and child.current:
            child.current.send("worker_call", "set_queues", self._queues)

    def _served_queues(self) -> list[str]:
        if self._queues is not None:
            return self._queues
        queues = (self._task_queues.get(job_type, "default") for job_type in self._adapters)
        return list(dict.fromkeys(queues))

    @property
    def _batch_tasks(self) -> list[str]:
        return sorted(name for name, task in self._spec.tasks.items() if task.batch_size)

    def _user_code(self) -> UserCode:
        """Raises InvalidArgumentError for whatever would fail every run of some handler."""
        if not self._adapters:
            raise InvalidArgumentError("the worker has no handlers")
        for adapter in self._adapters.values():
            adapter.check()
        if self._processes and self._batch_tasks:
            raise InvalidArgumentError(
                f"processes: cannot run the batch task {self._batch_tasks[0]!r}; serve it from a "
                "worker without processes"
            )
        plain = [name or "any type" for name, each in self._adapters.items() if not each.is_async]
        check_middleware(self._middleware, plain)
        return UserCode(
            self._lifespan,
            self._middleware,
            self._adapters,
            self._deploy_window_s,
            self._capture_level,
        )

    def _describe(self) -> worker_pb2.Worker:
        spec = worker_pb2.Worker(job_types=[] if ANY_TYPE in self._adapters else self._adapters)
        spec.MergeFrom(self._spec)
        if self._batch_tasks:
            spec.prefetch = 0
        spec.worker_id = spec.worker_id or f"{socket.gethostname()}-{os.getpid()}"
        return spec

    def _executor(self, code: UserCode, client: Client, async_client: AsyncClient) -> Executor:
        if self._processes:
            size, link = self._spec.capacity, DirectLink(async_client)
            return ProcessPool(code, size, self._max_runs_per_process, link, self._call_for_child)
        fork_support.allow_handlers_to_fork()
        invoker = Invoker(DirectLink(client), DirectLink(async_client))
        if self._batch_tasks:
            return BatchExecutor(code, invoker)
        return LocalExecutor(code, invoker, None)

    def _call_for_child(self, method: str, *args: Any) -> None:
        """A handler in a child process has only that process's copy of the worker."""
        getattr(self, method)(*args)


def _queue_names(queues: str | Sequence[str]) -> list[str]:
    """Checks them as the server would, since its refusal would stop a running worker."""
    given = [queues] if isinstance(queues, str) else queues
    names = list(dict.fromkeys(build(worker_pb2.Worker, queues=given).queues))
    if len(names) > MAX_WORKER_QUEUES:
        raise InvalidArgumentError(
            f"queues: has {len(names):,} names; the limit is {MAX_WORKER_QUEUES:,}"
        )
    return [check_name("queues", name) for name in names]


def _full_name(adapter: Adapter) -> str:
    function = adapter.function
    if not hasattr(function, "__qualname__"):
        return repr(function)
    return f"{function.__module__}.{function.__qualname__}"
