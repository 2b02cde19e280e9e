"""Reads the command of a crontab line, without running it."""

import re
import shlex
from itertools import groupby, pairwise
from pathlib import PurePosixPath

from dueline_cli.importers.entries import NotCarried

# A backslash protects the character after it, so only a % that is not so protected ends this.
_BEFORE_INPUT = re.compile(r"(?:\\.?|[^\\%])*", re.DOTALL)
_SEPARATORS = (";", "&&", "||", "|", "&", "(", ")", "{", "}")
# Commands that only prepare for the one that matters.
_PREPARATIONS = re.compile(r"cd|test|\[+|\.|source|export|sleep|command|set|umask|if|fi|!")
# Programs that only start the one that matters.
_LAUNCHERS = re.compile(
    r"(ba|da|z)?sh|python[\d.]*|php[\d.]*|perl|ruby|node|bundle|exec|env|nice|ionice|nohup"
    r"|timeout|flock|chronic|then|uv|poetry|run"
)
# Programs whose first argument says what they do.
_DISPATCHERS = ("manage", "artisan", "rake", "rails", "console", "run-parts")
_PATH = re.compile(r"[\w./~${}-]+", re.ASCII)
_NOT_A_PROGRAM = re.compile(r"-.*|[\d.]+[smhd]?|.*/lock/.*|.*\.(lock|lockfile|lck|pid)")
_NEVER_WAITS = re.compile(r"-[xeoF]*n[xeoF]*|--nb|--nonblock(ing)?|(-w|--wait=|--timeout=)0")
_NAME_CHARACTERS = 60


def split_input(text: str) -> tuple[str, str]:
    """Returns the command and its standard input, by cron's rules for %. Raises NotCarried."""
    [typed] = _BEFORE_INPUT.findall(text)[:1]
    rest = text[len(typed) + 1 :]
    if "\\\\" in typed:
        raise NotCarried(
            "crons disagree on \\\\, which Debian's passes on as one backslash and cronie as two; "
            "move the command to a script, or add this job by hand"
        )
    if text.endswith("\\") and typed == text:
        raise NotCarried("it ends in a backslash, but cron joins no lines; write it on one")
    command = typed.replace("\\%", "%")
    if typed != text and not _is_complete(command):
        raise NotCarried("cron cuts this command off at its %, which breaks it; write \\%")
    lines = [part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", rest)]
    given = "\n".join(lines)
    return command.strip(" \t"), given + "\n" if lines[-1] else given


def _is_complete(command: str) -> bool:
    words = words_of(command)
    opened, closed = (sum(word.count(mark) for word in words) for mark in "()")
    return bool(words) and opened <= closed and command.count("`") % 2 == 0


def words_of(command: str) -> list[str]:
    """Words and operators, as near as `shlex` can tell. Empty if a quote is left open."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []


def _steps(command: str) -> list[list[str]]:
    """The simple commands that do the work, each without its redirections."""
    steps = []
    for is_separator, group in groupby(words_of(command), _SEPARATORS.__contains__):
        words = [] if is_separator else list(group)
        words = words[: next((i for i, w in enumerate(words) if w[:1] in "<>&"), len(words))]
        if words and not _PREPARATIONS.fullmatch(words[0]):
            steps.append(words)
    return steps


def skips_if_locked(command: str) -> bool:
    """Whether all its work is under a `flock` that gives up when an earlier run has the lock."""
    steps = _steps(command)
    if len(steps) != 1 or PurePosixPath(steps[0][0]).name != "flock":
        return False
    options, words = [], iter(steps[0][1:])
    for word in words:
        if not word.startswith("-"):
            break
        if word in ("-w", "--wait", "--timeout"):
            word = "-w" + next(words, "")
        elif word in ("-E", "--conflict-exit-code"):
            next(words, "")
        options.append(word)
    return any(map(_NEVER_WAITS.fullmatch, options)) and not {"-s", "--shared"} & set(options)


def label_of(command: str) -> str:
    """A word for its job's name. Names reach the server, so other arguments are left out."""
    for step in _steps(command):
        for word, following in pairwise([*step, ""]):
            if word == "-c" and (inner := label_of(following)):
                return inner
            path = PurePosixPath(word)
            is_passed_over = _LAUNCHERS.fullmatch(path.name) or _NOT_A_PROGRAM.fullmatch(word)
            if is_passed_over or not _PATH.fullmatch(word):
                continue
            label = path.stem
            if label in _DISPATCHERS:
                action = step[-1] if label == "run-parts" else following
                label = PurePosixPath(action).name if not action.startswith("-") else label
            return "-".join(re.findall(r"\w+", label or path.stem, re.ASCII))[:_NAME_CHARACTERS]
    return ""
