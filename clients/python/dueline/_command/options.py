"""The options of every worker command, and the `Worker` arguments that they stand for."""

import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dueline._command import values
from dueline._errors import InvalidArgumentError

_LOG_LEVELS = ("debug", "info", "warning", "error")
_SWITCH_WORDS = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n", "off"), False
)


def _seconds(span: str) -> float:
    return values.milliseconds(span) / 1_000


def _count(text: str | int) -> int:
    if not str(text).strip().isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _whole_number(text: str | int) -> int:
    if not str(text).strip().isdecimal():
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def _switch(word: str | bool) -> bool:
    try:
        return _SWITCH_WORDS[str(word).strip().lower()]
    except KeyError:
        raise ValueError(f"{word!r} is not 1 or 0") from None


def _log_level(name: str) -> str:
    if name.lower() not in _LOG_LEVELS:
        raise ValueError(f"{name!r} is not one of {', '.join(_LOG_LEVELS)}")
    return name.upper()


@dataclass(frozen=True)
class Option:
    name: str
    # A switch has none.
    metavar: str | None
    help: str
    convert: Callable[[Any], Any] = str
    # The setting that it gives, where that is not its own name.
    setting: str = ""
    is_repeatable: bool = False
    # Only for the help, since `Worker` applies the defaults.
    default: str = ""

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")

    @property
    def meaning(self) -> str:
        repeatable = " Repeatable." if self.is_repeatable else ""
        return self.help + repeatable + (f"  [default: {self.default}]" if self.default else "")


DEFAULT_ADDRESS = "127.0.0.1:7717"

# How to reach the server. Every command of `dueline` that calls one has these too.
SERVER_OPTIONS = (
    Option(
        "address",
        "HOST:PORT",
        "The server, or several with commas between.",
        default=DEFAULT_ADDRESS,
    ),
    Option("token", "TOKEN", "For a server with --auth."),
    Option("tls", None, "Use TLS. The options below imply it.", _switch),
    Option("tls-ca", "FILE", "Trust this CA, not the public ones; PEM.", setting="ca"),
    # Not --tls-cert and --tls-key, whose variables hold the server's own.
    Option("tls-client-cert", "FILE", "This client's certificate; PEM.", setting="cert"),
    Option("tls-client-key", "FILE", "That certificate's key; PEM.", setting="key"),
    Option(
        "tls-server-name", "NAME", "The name in the server's certificate.", setting="server_name"
    ),
)
# How a worker keeps its runs. `dueline host` has these too.
SESSION_OPTIONS = (
    Option("worker-id", "ID", "A label.", default="host name and process id"),
    Option(
        "lease",
        "SPAN",
        "How long the server waits if this falls silent.",
        values.milliseconds,
        "lease_ms",
        default="30s",
    ),
    Option("grace", "SPAN", "How long runs get to finish after SIGTERM.", _seconds, default="20s"),
    Option("keepalive", "SPAN", "Quiet before it checks the stream.", _seconds, default="10s"),
    Option(
        "health-address",
        "[HOST:]PORT",
        "Answer GET /healthz and /livez here; a port alone is on loopback.",
        default="none",
    ),
)
# For a worker of tasks, of a program or of a URL.
WORKER_OPTIONS = (
    Option(
        "queue", "NAME", "Serve this queue.", list, "queues", True, "the tasks' own, or default"
    ),
    Option("capacity", "N", "Most runs at once.", _count, default="1"),
    Option("region", "NAME", "This worker's region."),
    Option("label", "KEY=VALUE", "One of its labels.", values.labels, "labels", True),
    *SESSION_OPTIONS,
)
# Only for a worker of Python tasks.
TASK_OPTIONS = (
    Option(
        "prefetch",
        "N",
        "Most runs to hold ready for quick tasks; 0 for none.",
        _whole_number,
        default="as needed",
    ),
    Option("processes", None, "Run tasks in child processes, one for each of --capacity.", _switch),
    Option("max-runs-per-process", "N", "Replace a child after this many tries.", _count),
    Option("lifespan", "MODULE:NAME", "Entered once in each process that runs tasks."),
    Option("middleware", "MODULE:NAME", "Wraps each try, the first outermost.", list, "", True),
    Option(
        "deploy-window", "SPAN", "How long data that does not fit waits.", _seconds, default="5m"
    ),
    Option("reload", None, "Restart when a Python file changes; for development.", _switch),
    Option("log-level", "LEVEL", "debug, info, warning or error.", _log_level, default="info"),
    Option(
        "capture-logs", "LEVEL", "Copy tasks' logging from this level to their runs.", _log_level
    ),
)
OPTIONS = (*WORKER_OPTIONS, *TASK_OPTIONS, *SERVER_OPTIONS)


class _StoreOnce(Action):
    """Refuses a second value, which would otherwise replace the first unseen."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} is given more than once, and takes one value")
        setattr(namespace, self.dest, value)


def add_to(parser: ArgumentParser) -> None:
    for option in OPTIONS:
        flag, meaning = f"--{option.name}", option.meaning
        if option.metavar is None:
            parser.add_argument(flag, action="store_true", default=None, help=meaning)
        else:
            action: Any = "append" if option.is_repeatable else _StoreOnce
            parser.add_argument(flag, action=action, metavar=option.metavar, help=meaning)


def read(given: Mapping[str, Any], table: Iterable[Option] = OPTIONS) -> dict[str, Any]:
    """The settings that these parsed options, or else their variables, give a value.

    They are the arguments of `Worker`, and `reload` and `log_level`. A lifespan and middleware
    are still names. Raises InvalidArgumentError.
    """
    settings: dict[str, Any] = {}
    tls_files: dict[str, Any] = {}
    for option in table:
        source, value = f"--{option.name}", given.get(option.key)
        if value is None:
            source = f"DUELINE_{option.key.upper()}"
            if not (text := os.environ.get(source)):
                continue
            value = text.split() if option.is_repeatable else text
        try:
            converted = option.convert(value)
        except ValueError as error:
            raise InvalidArgumentError(f"{source}: {error}") from None
        destination = tls_files if option.name.startswith("tls-") else settings
        destination[option.setting or option.key] = converted
    if tls_files:
        from dueline._client.endpoint import Tls

        settings["tls"] = Tls(**tls_files)
    return settings
