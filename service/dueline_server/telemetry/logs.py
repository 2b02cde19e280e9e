"""Log lines on stderr, as text or JSON. Whatever is passed as `extra` becomes a field."""

import json
import logging
import re
from dataclasses import dataclass
from datetime import UTC, datetime

# When thousands of runs fail each second, writing a line for each would slow the server.
_MAX_ALIKE_PER_SECOND = 50

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_PLAIN_VALUE = re.compile(r"[\w./:@-]+")


def _time_of(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _fields_of(record: logging.LogRecord) -> dict[str, object]:
    return {k: v for k, v in vars(record).items() if k not in _BUILT_IN and v not in (None, "")}


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [_time_of(record), record.levelname, _printable(record.getMessage().strip())]
        for key, value in _fields_of(record).items():
            words.append(f"{key}={value if _PLAIN_VALUE.fullmatch(str(value)) else repr(value)}")
        trace = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        # Indented, so that no text inside an exception can pass for a line of its own.
        return "\n    ".join([" ".join(words), *map(_printable, trace)])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time_of(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields_of(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


@dataclass
class _Allowance:
    second: int = 0
    written: int = 0
    dropped: int = 0


class _Throttle(logging.Filter):
    """Caps the lines from each logging call. The next one written says how many were dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._by_call: dict[tuple[str, int], _Allowance] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        allowance = self._by_call.setdefault((record.pathname, record.lineno), _Allowance())
        if allowance.second != int(record.created):
            allowance.second, allowance.written = int(record.created), 0
        if allowance.written >= _MAX_ALIKE_PER_SECOND:
            allowance.dropped += 1
            return False
        allowance.written += 1
        if allowance.dropped:
            record.dropped_before, allowance.dropped = allowance.dropped, 0
        return True


FORMATS = {"text": _Text, "json": _Json}


def stderr_handler(log_format: str) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[log_format]())
    handler.addFilter(_Throttle())
    return handler
