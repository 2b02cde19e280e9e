"""The command's options, and the `Worker` arguments that they stand for."""

import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Mapping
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

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")


OPTIONS = (
    Option("queue", "NAME", "Serve this queue. Default: the tasks' own.", list, "queues", True),
    Option("capacity", "N", "Most runs at once. Default: 1.", _count),
    Option("prefetch", "N", "Most runs to hold ready for quick tasks. Default: 0.", _whole_number),
    Option("processes", None, "Run tasks in child processes, one for each of --capacity.", _switch),
    Option("max-runs-per-process", "N", "Replace a child after this many tries.", _count),
    Option("lifespan", "MODULE:NAME", "Entered once in each process that runs tasks."),
    Option("middleware", "MODULE:NAME", "Wraps each try, the first outermost.", list, "", True),
    Option(
        "deploy-window", "SPAN", "How long data that does not fit waits. Default: 5m.", _seconds
    ),
    Option("reload", None, "Restart when a Python file changes; for development.", _switch),
    Option("log-level", "LEVEL", "debug, info, warning or error. Default: info.", _log_level),
    Option(
        "capture-logs", "LEVEL", "Copy tasks' logging from this level to their runs.", _log_level
    ),
    Option("worker-id", "ID", "A label. Default: host name and process id."),
    Option("region", "NAME", "This worker's region."),
    Option("label", "KEY=VALUE", "One of its labels.", values.labels, "labels", True),
    Option(
        "lease",
        "SPAN",
        "Silence that loses its runs. Default: 30s.",
        values.milliseconds,
        "lease_ms",
    ),
    Option("grace", "SPAN", "Time for runs to finish after SIGTERM. Default: 20s.", _seconds),
    Option("keepalive", "SPAN", "Quiet before it checks the stream. Default: 10s.", _seconds),
    Option("address", "HOST:PORT", "The server, or several with commas between."),
    Option("token", "TOKEN", "For a server with --auth."),
    Option("tls", None, "Use TLS. The options below imply it.", _switch),
    Option("tls-ca", "FILE", "Trust this CA, not the public ones; PEM.", setting="ca"),
    Option("tls-client-cert", "FILE", "This client's certificate; PEM.", setting="cert"),
    Option("tls-client-key", "FILE", "That certificate's key; PEM.", setting="key"),
    Option(
        "tls-server-name", "NAME", "The name in the server's certificate.", setting="server_name"
    ),
)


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
        flag = f"--{option.name}"
        if option.metavar is None:
            parser.add_argument(flag, action="store_true", default=None, help=option.help)
        elif option.is_repeatable:
            meaning = f"{option.help} Repeatable."
            parser.add_argument(flag, action="append", metavar=option.metavar, help=meaning)
        else:
            parser.add_argument(flag, action=_StoreOnce, metavar=option.metavar, help=option.help)


def read(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that these parsed options, or else their variables, give a value.

    They are the arguments of `Worker`, and `reload` and `log_level`. A lifespan and middleware
    are still names. Raises InvalidArgumentError.
    """
    settings: dict[str, Any] = {}
    tls_files: dict[str, Any] = {}
    for option in OPTIONS:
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
