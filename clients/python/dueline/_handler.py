"""Handlers and tasks: functions that also describe their own runs and jobs."""

import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from dueline import _keys
from dueline._builder import JobBuilder
from dueline._client.new_run import NewRun, to_message
from dueline._errors import InvalidArgumentError
from dueline._fields import no_such_option
from dueline._scripts import TaskOptions, TypedScript
from dueline._worker.adapters import JsonAdapter, TypedAdapter
from dueline._worker.signature import read_signature
from dueline.v1 import worker_pb2

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Handler(Generic[P, R]):
    """What `@worker.handler` returns: the function, still callable, as a handle on its script."""

    _adapter_type: type[JsonAdapter] = JsonAdapter

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._given_name = name
        self.name: str = name or getattr(function, "__name__", "")
        """The `job_type` of its runs, and the `script_name` of its jobs."""
        if not self.name:
            raise InvalidArgumentError(f"name: is required, since {function!r} has none")
        self._adapter = self._adapter_type(function, self.name)
        self.sig_hash = self._adapter.signature.hash
        """A hash of the names of its required arguments."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def job(self, job_name: str) -> JobBuilder:
        """Starts the definition of a job that this handler runs."""
        return JobBuilder(self, job_name)

    def job_with_params(self, job_name: str, params: Any = None, /, **named: Any) -> JobBuilder:
        """Short for `job(job_name).params(...)`."""
        return self.job(job_name).params(params, **named)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Task(Handler[Concatenate[Any, P], R], TypedScript, Generic[P, R]):
    """What `@task` returns: a handler that needs no worker, and whose annotations are checked."""

    _adapter_type = TypedAdapter
    _adapter: TypedAdapter

    def __init__(
        self,
        function: Callable[Concatenate[Any, P], R],
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        super().__init__(function, name)
        if unknown := sorted(options.keys() - TaskOptions.__annotations__.keys()):
            raise no_such_option(
                unknown[0], f"task {self.name} can have", TaskOptions.__annotations__
            )
        self.queue = options["queue"] = options.get("queue") or "default"
        self.options = options
        # An option of the wrong type is reported here, rather than at the first enqueue.
        to_message(NewRun(self.name, **options))
        signature = self._adapter.signature
        known = None if signature.takes_any else signature.accepted
        named = _keys.arguments_named(options, self.name, known)
        self._has_keys = not options.keys().isdisjoint(("concurrency_key", "rate_limits", "tags"))
        parameters = read_signature(function).parameters.values() if named else ()
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    @overload
    def bind(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> NewRun[T]: ...
    @overload
    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> NewRun[R]: ...
    def bind(self, /, *args: Any, **kwargs: Any) -> NewRun[Any]:
        """A run of this task with these arguments (all but `ctx`), to pass to `enqueue`.

        Raises InvalidArgumentError, naming the argument, if they do not fit the annotations.
        """
        return NewRun(self, self._adapter.signature.by_name(args, kwargs))

    def _named(self, name: str | None) -> "Task[P, R]":
        """The same task under another name."""
        return Task(self._function, name, **self.options)

    def _declaration(self) -> worker_pb2.TaskDeclaration:
        """What a worker tells the server about this task."""
        run = to_message(NewRun(self.name, **self.options))
        module = "" if self._given_name else getattr(self._function, "__module__", "")
        return worker_pb2.TaskDeclaration(
            retry_policy=run.retry_policy,
            timeout_ms=run.timeout_ms,
            # A program's own file has another name wherever it is imported.
            module="" if module == "__main__" else module,
        )

    def _dump_arguments(self, arguments: Any, *, is_partial: bool = False) -> dict[str, Any]:
        return self._adapter.dump_arguments(arguments, is_partial=is_partial)

    def _options_for(self, arguments: Any) -> Mapping[str, Any]:
        if not self._has_keys:
            return self.options
        named = self._adapter.arguments_by_name(arguments)
        return _keys.filled_in(self.options, {**self._defaults, **named})

    def _load_result(self, info: str) -> Any:
        return self._adapter.load_result(info)


class _TaskDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> Task[P, R]: ...


@overload
def task(
    function: Callable[Concatenate[Any, P], R],
    /,
    *,
    name: str | None = None,
    **options: Unpack[TaskOptions],
) -> Task[P, R]: ...
@overload
def task(*, name: str | None = None, **options: Unpack[TaskOptions]) -> _TaskDecorator: ...
def task(function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Makes a plain or async function a task, under its own name unless it is given one.

    It is called with `ctx`, then its arguments. These and its result are checked and converted
    by their annotations. The options are the defaults of its runs and jobs.
    """
    if function is None:
        return functools.partial(task, name=name, **options)
    if not callable(function):
        raise InvalidArgumentError(f"task: takes a function; to name it, write name={function!r}")
    if isinstance(function, Handler):
        function, name = function._function, name or function._given_name
    return Task(function, name, **options)
