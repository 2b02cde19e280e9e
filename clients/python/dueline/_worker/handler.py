"""A handler: its name, its signature, and how a run's data becomes its arguments."""

import functools
import hashlib
import inspect
import json
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Generic, ParamSpec, TypeVar

from dueline._builder import JobBuilder
from dueline._errors import InvalidArgumentError
from dueline._worker.endings import Ending, Failure, after_raw_return, after_return
from dueline.v1 import payload_pb2

P = ParamSpec("P")
R = TypeVar("R")

# The key that the server stamps on the runs of an app's queue.
_CALLER = "caller"
_APP_QUEUES = "app/"

_decode_start = json.JSONDecoder().raw_decode


def _decode(text: str) -> Any:
    """`json.loads`, at half the cost for the usual object with no space around it."""
    if text[0] == "{":
        value, end = _decode_start(text)
        if end == len(text):
            return value
    return json.loads(text)


class RawHandler:
    """Gets only `ctx`, and returns text that is stored as it is."""

    ending: Callable[[Any], Ending] = staticmethod(after_raw_return)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_async = any(
            inspect.iscoroutinefunction(each)
            for each in (function, inspect.unwrap(function), type(function).__call__)
        )

    def invoke(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        return self.function(ctx)


class JsonHandler(RawHandler):
    """Gets the keys of a JSON object as arguments, and returns a JSON value."""

    ending = staticmethod(after_return)

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function)
        self._name = name
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            raise InvalidArgumentError(f"handler {name}: must take ctx as its first argument")
        rest = parameters[1:]
        if any(each.kind is Parameter.POSITIONAL_ONLY for each in rest):
            raise InvalidArgumentError(f"handler {name}: only ctx may be positional-only")
        named = [
            each
            for each in rest
            if each.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        ]
        self.required = frozenset(each.name for each in named if each.default is each.empty)
        self._accepted = frozenset(each.name for each in named)
        self._takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in rest)

    def invoke(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        text = run.data
        if text == "{}" and not self.required:
            return self.function(ctx)
        arguments = self._arguments(text, run)
        keys = arguments.keys()
        if not self.required <= keys <= self._accepted:
            self._fit(arguments, run)
        return self.function(ctx, **arguments)

    def _arguments(self, text: str, run: payload_pb2.JobPayload) -> dict[str, Any]:
        try:
            value = _decode(text) if text else json.loads(run.binary_data or b"null")
        except (ValueError, RecursionError) as error:
            cause = f"it is not JSON ({error})"
        else:
            if type(value) is dict:
                return value
            if value is None:
                return {}
            cause = "it is JSON, but not an object"
        if self._accepted or self._takes_any:
            raise self._misfit(cause)
        # A handler with no arguments may read such data from ctx.
        return {}

    def _fit(self, arguments: dict[str, Any], run: payload_pb2.JobPayload) -> None:
        wanted_as_any_key = self._takes_any and not run.queue.startswith(_APP_QUEUES)
        if _CALLER not in self._accepted and not wanted_as_any_key:
            arguments.pop(_CALLER, None)
        causes = []
        if missing := self.required - arguments.keys():
            causes.append(f"missing {_listed(missing)}")
        if not self._takes_any and (unexpected := arguments.keys() - self._accepted):
            causes.append(f"unexpected {_listed(unexpected)}")
        if causes:
            raise self._misfit("; ".join(causes))

    def _misfit(self, cause: str) -> Failure:
        return Failure(f"the data does not fit the arguments of {self._name}: {cause}")


def _listed(names: frozenset[str] | set[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


class Handler(Generic[P, R]):
    """What `@worker.handler` returns: the function, still callable, as a handle on its script."""

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.name: str = name or getattr(function, "__name__", "")
        """The `job_type` of its runs, and the `script_name` of its jobs."""
        if not self.name:
            raise InvalidArgumentError(f"name: is required, since {function!r} has none")
        self._adapter = JsonHandler(function, self.name)
        required = ",".join(sorted(self._adapter.required))
        self.sig_hash = hashlib.sha256(required.encode()).hexdigest()[:16]
        """Of the names of its required arguments only, so adding an optional one is safe."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def job(self, job_name: str) -> JobBuilder:
        """Starts the definition of a job that this handler runs."""
        return JobBuilder(self, job_name)

    def job_with_params(self, job_name: str, params: Any = None, /, **named: Any) -> JobBuilder:
        """Short for `job(job_name).params(...)`."""
        return self.job(job_name).params(params, **named)

    def __repr__(self) -> str:
        return f"<Handler {self.name}>"
