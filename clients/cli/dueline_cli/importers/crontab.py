"""Reads a crontab as Vixie cron and its heirs, cronie and Debian's cron, read it."""

import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dueline_cli.importers import cron_commands, cron_fields
from dueline_cli.importers.entries import (
    UNLIMITED_CONCURRENCY,
    Entry,
    NotCarried,
    Source,
    checked_zone,
)
from dueline_cli.job_file.reading import read_text
from dueline_cli.output import FileError

_MAX_BYTES = 1024 * 1024
_BLANKS = " \t"
_VARIABLE = re.compile(r"""(?P<quote>["']?)(?P<name>[^\s="']+)(?P=quote)[ \t]*=(?P<value>.*)""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_FIELDS_AND_REST = re.compile(r"-?(@[^ \t]*|(?:[^ \t]+[ \t]+){4}[^ \t]+)(?:[ \t]+(.*))?")
_USER_AND_REST = re.compile(r"([A-Za-z_][\w.-]*\$?)[ \t]+(.+)", re.ASCII)
# Of cronie and the BSDs: mail only on failure, do not log, and run one at a time.
_OPTIONS_AND_REST = re.compile(r"((?:-[nqs]+[ \t]+)*)(.*)")
_TIME_FIELD = re.compile(r"([\d*?,/#-]|sun|mon|tue|wed|thu|fri|sat)+([ \t]|$)", re.IGNORECASE)
_SHELL_WORDS = ("cd", "source", "export", "if", "for", "while", "exec", "command", "set", "umask")
_CRON_PATH = "/usr/bin:/bin"
# Cron makes up for being this late, and takes more for a change of the clock.
_MOST_LATENESS = "5m"

_REASONS = {
    "concurrency": "Cron starts a command even if the last one is still running.",
    "misfire-window": "Cron drops what it missed. Remove these two to have a missed run made up.",
    "max-redeliveries": "Cron never starts a command a second time.",
    "alert-on-output": "Cron mails whatever a command prints.",
    "env": f"Cron's PATH is {_CRON_PATH} unless the crontab sets one.",
}


class _Line(NamedTuple):
    number: int
    text: str


def read_crontab(file: str, owner: str, timezone: str | None, is_system: bool | None) -> Source:
    """`timezone` is the host's, for the lines that no CRON_TZ covers. Raises FileError."""
    texts = re.split(r"\r\n|\r|\n", read_text(file, _MAX_BYTES))
    lines = [_Line(number, text.strip(_BLANKS)) for number, text in enumerate(texts, 1)]
    if is_system is None:
        is_system = _is_at_a_system_path(file)
        if not is_system:
            _refuse_possible_users(file, lines)
    reader = _Reader(file, timezone, is_system)
    entries = list(reader.entries(lines))
    if not entries:
        raise FileError(file, ["has no schedules"])
    _name(entries, owner)
    advice = [
        "Sync this file, remove its lines from cron, and keep this running on the crontab's "
        f"machine, as {'root' if is_system else 'the same user'}:\ndueline work --jobs FILE",
        *_route_mail(entries),
    ]
    return Source("standard input" if file == "-" else file, entries, advice, _REASONS)


def _is_at_a_system_path(file: str) -> bool:
    path = Path(file).absolute()
    return path.parts[-2:] == ("etc", "crontab") or path.parent.name == "cron.d"


def _refuse_possible_users(file: str, lines: list[_Line]) -> None:
    """Nothing in a crontab says whether the word after the times is a user or a program."""
    words = dict(_possible_users(lines))
    # A line that cannot start with a user settles it, unless another plainly does.
    is_settled = "" in words.values()
    for number, word in words.items():
        is_user, is_program = _is_user(word), bool(shutil.which(word))
        if (is_user and not is_program) if is_settled else (is_user or not is_program):
            fault = (
                f"line {number}: {word!r} could be a user or a program; add --system if the "
                "file has a column of users, as /etc/crontab does, or else --no-system"
            )
            raise FileError(file, [fault])


def _possible_users(lines: list[_Line]) -> Iterator[tuple[int, str]]:
    """For each schedule's line, the word after its times; empty if that cannot be a user."""
    for number, text in lines:
        entry = _FIELDS_AND_REST.fullmatch(text)
        if entry and entry[2] and not text.startswith("#") and not _VARIABLE.fullmatch(text):
            found = _USER_AND_REST.fullmatch(entry[2])
            fits = found and found[1] not in _SHELL_WORDS and found[2][0] not in "-<>|&;"
            yield number, found[1] if found and fits else ""


def _is_user(word: str) -> bool:
    with suppress(ImportError, KeyError):
        import pwd

        return bool(pwd.getpwnam(word))
    return False


class _Reader:
    """Keeps the variables, each of which applies to the lines below it."""

    def __init__(self, file: str, timezone: str | None, is_system: bool) -> None:
        self._file = file
        self._timezone = timezone
        self._is_system = is_system
        self._variables = {"PATH": _CRON_PATH}
        # Those about variables, which are given to the next job.
        self._warnings: list[str] = []

    def entries(self, lines: list[_Line]) -> Iterator[Entry]:
        comments: list[str] = []
        for number, text in lines:
            if not text or text.startswith("#"):
                comments += [text] if text else []
                continue
            entry = Entry(f"line {number}", text, comments=comments)
            try:
                if variable := _VARIABLE.fullmatch(text):
                    self._set(variable["name"], variable["value"].strip(_BLANKS), number)
                    continue
                entry.table = self._job(entry)
                entry.warnings, self._warnings = [*self._warnings, *entry.warnings], []
            except NotCarried as refusal:
                entry.fault = str(refusal)
                if unseen := next((c for c in text if c != "\t" and not c.isprintable()), ""):
                    entry.fault += f" (the line has the invisible character U+{ord(unseen):04X})"
            comments = []
            yield entry

    def _set(self, name: str, value: str, number: int) -> None:
        if quoted := _QUOTED.fullmatch(value):
            value = quoted[1] or quoted[2] or ""
        elif value.startswith(("'", '"')):
            raise NotCarried(f"{name}'s quote must close at the end of the line")
        elif re.search(r"[ \t]#", value):
            self._warnings.append(f"to cron, the # on line {number} is part of {name}'s value")
        if re.search(r"\$[{A-Z]", value) or value.startswith("~/"):
            self._warnings.append(f"cron expands no $ or ~ in {name} on line {number}, nor do jobs")
        if name == "CRON_TZ" and value and self._timezone not in (None, value):
            self._warnings.append(
                f"jobs follow the CRON_TZ on line {number}, as cronie does; Debian's cron ignores "
                f"it, and would use {self._timezone}"
            )
        # Cron lets no crontab set this one.
        if name != "LOGNAME":
            self._variables[name] = value

    def _job(self, entry: Entry) -> dict[str, Any]:
        found = _FIELDS_AND_REST.fullmatch(entry.text)
        if not (found and found[2]):
            if entry.text.startswith("export "):
                raise NotCarried("cron has no export; write NAME=value")
            raise NotCarried("it is neither NAME=value, nor five time fields and a command")
        fields = re.split(r"[ \t]+", found[1])
        table: dict[str, Any] = {"cron": cron_fields.expression_of(fields, entry.warnings)}
        rest, user = found[2], None
        if _TIME_FIELD.match(rest):
            raise NotCarried("it has a time field too many; cron has five, and no seconds or year")
        if self._is_system:
            if not (column := _USER_AND_REST.fullmatch(rest)):
                raise NotCarried("a system crontab needs a user and then a command after the times")
            user, rest = column.groups()
        [(options, rest)] = _OPTIONS_AND_REST.findall(rest)[:1]
        command, given = cron_commands.split_input(rest)
        if "%" in rest.replace("\\%", ""):
            entry.warnings.append(
                "to cron, what follows a % is input; for a percent sign it needs \\%"
            )

        variables = dict(self._variables)
        is_single = "s" in options or cron_commands.skips_if_locked(command)
        table |= {
            "command": command,
            "input": given or None,
            "timezone": self._zone(entry),
            "jitter": self._jitter(),
            "user": user,
            "shell": variables.pop("SHELL", None),
            "directory": "~",
            "env": variables,
            "concurrency": 1 if is_single else UNLIMITED_CONCURRENCY,
            "overlap": "skip",
            "misfire-window": _MOST_LATENESS,
            "start-within": _MOST_LATENESS,
            "max-redeliveries": 0,
        }
        if variables.get("MAILTO") != "":
            table["alert" if "n" in options else "alert-on-output"] = True
        return {key: value for key, value in table.items() if value is not None}

    def _zone(self, entry: Entry) -> str:
        if name := self._variables.get("CRON_TZ"):
            try:
                return checked_zone(name)
            except NotCarried as refusal:
                raise NotCarried(f"CRON_TZ: {refusal}") from None
        if self._timezone is None:
            aside = " (TZ reaches only the command)" if "TZ" in self._variables else ""
            fault = (
                f"{entry.place}: no CRON_TZ says which zone its times are in{aside}; give that of "
                "the crontab's machine, as in --timezone Europe/Berlin, which `timedatectl` shows"
            )
            raise FileError(self._file, [fault])
        return self._timezone

    def _jitter(self) -> str | None:
        minutes = self._variables.get("RANDOM_DELAY") or "0"
        if not re.fullmatch("[0-9]{1,4}", minutes):
            raise NotCarried("RANDOM_DELAY must be a number of minutes")
        return f"{int(minutes)}m" if int(minutes) else None


def _name(entries: list[Entry], owner: str) -> None:
    """Names start with the owner, since two crontabs may well run the same program."""
    taken: set[str] = set()
    uses: Counter[str] = Counter()
    for entry in entries:
        if not entry.fault:
            base = name = f"{owner}-{cron_commands.label_of(entry.table['command']) or 'job'}"
            while name in taken:
                uses[base] += 1
                name = f"{base}-{uses[base] + 1}"
            entry.name = name
            taken.add(name)


def _route_mail(entries: list[Entry]) -> Iterator[str]:
    """Gives each of several recipients a queue of alerts, and says how to deliver them."""
    by_recipient: dict[str, list[dict[str, Any]]] = {}
    for table in (entry.table for entry in entries):
        if table.keys() & {"alert", "alert-on-output"}:
            recipient = table["env"].get("MAILTO") or table.get("user", "")
            by_recipient.setdefault(recipient, []).append(table)
    for number, (recipient, tables) in enumerate(by_recipient.items(), 1):
        queue = "alerts" if number == 1 else f"alerts-{number}"
        for table in tables if number > 1 else ():
            table["alert-queue"] = queue
        address = shlex.quote(recipient) if recipient else '"$LOGNAME"'
        mail = f'jq -r ".output // .text" | mail -s Dueline {address}'
        yield (
            f"What cron mailed to {recipient or 'its user'} waits as alerts until a worker "
            f"delivers it, such as:\ndueline work --queue {queue} --type alert --exec "
            f"{shlex.quote(mail)}"
        )
