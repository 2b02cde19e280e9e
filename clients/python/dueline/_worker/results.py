"""The ways in which a try ends, and the result that each one reports."""

import traceback
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from dueline import _json
from dueline._fields import as_timedelta
from dueline.v1.status_pb2 import (
    OUTCOME_FAILED,
    OUTCOME_FAILED_PERMANENTLY,
    OUTCOME_RELEASED,
    OUTCOME_SUCCEEDED,
    OUTCOME_SUSPENDED,
    Outcome,
)

# The server's limits. It would cut a longer failure short, which would break its JSON.
MAX_RESULT_BYTES = 256 * 1024
_MAX_FAILURE_BYTES = 8 * 1024
_MAX_DELAY = timedelta(days=36_500)


class TryResult(NamedTuple):
    """The fields of a RunResult that say how the try ended."""

    outcome: Outcome.ValueType
    info: str
    delay_ms: int | None = None
    min_delay_ms: int = 0
    interrupted: bool = False
    data_mismatch: bool = False
    deploy_window_ms: int | None = None
    pause_key: bool = False


SHUTDOWN_INFO = _json.encode({"message": "the worker was shutting down"})
_RETURNED_NONE = TryResult(OUTCOME_SUCCEEDED, "null")


def _delay_ms(delay: float | timedelta) -> int:
    return min(max(as_timedelta(delay), timedelta()), _MAX_DELAY) // timedelta(milliseconds=1)


class Failure(Exception):
    """Raise it to fail the try with no traceback. Any other exception fails it too.

    Args:
        message: The "message" of the try's info.
        info: More keys for that info; or text, to be stored in place of it.
        retry_in: A timedelta or seconds, in place of the retry policy's delay.
        retry_after: A timedelta or seconds, used only if that delay is shorter. It suits an
            HTTP Retry-After header.
        pause_key: Also pause the run's key, as `Snooze` can. The pause lasts for `retry_in` or
            `retry_after`, or with neither until the retry is due.
    """

    # Defaults, for subclasses whose constructors do not call this one.
    _info: Mapping[str, Any] | str | None = None
    _delay_ms: int | None = None
    _min_delay_ms = 0
    _pause_key = False

    def __init__(
        self,
        message: str,
        *,
        info: Mapping[str, Any] | str | None = None,
        retry_in: float | timedelta | None = None,
        retry_after: float | timedelta | None = None,
        pause_key: bool = False,
    ) -> None:
        super().__init__(message)
        self._info = info
        self._delay_ms = None if retry_in is None else _delay_ms(retry_in)
        self._min_delay_ms = _delay_ms(retry_after or 0)
        self._pause_key = pause_key


class PermanentFailure(Failure):
    """Raise it to fail the run, whatever retries are left."""


class DataMismatch(Failure):
    """A run's data does not fit its handler's arguments."""


class Snooze(Exception):
    """Raise it to run again after `delay` (a timedelta or seconds). It spends no retry.

    With `pause_key`, no run of its concurrency key starts meanwhile or, if it has none, no run of
    its unshared rate keys.
    """

    _pause_key = False

    def __init__(self, delay: float | timedelta, *, pause_key: bool = False) -> None:
        super().__init__(delay)
        self._pause_key = pause_key
        self._delay_ms = _delay_ms(delay)


class Interrupted(Exception):
    """The signal that stops this worker has also stopped the program that the handler ran."""


class Cancelled(BaseException):
    """Raised by `ctx` once the try should stop. `except Exception` lets it pass."""


class Suspended(BaseException):
    """Raised by a wait, to end the try. `except Exception` lets it pass."""


NOT_FAILURES = (Snooze, Suspended, Interrupted)


def message_info(message: str) -> str:
    return _failure_info({"message": message})


def json_result(value: Any) -> TryResult:
    if value is None:
        return _RETURNED_NONE
    try:
        info = _json.encode(value)
    except Exception as error:
        raise PermanentFailure(f"the handler's {_json.refusal('result', error)}") from None
    return _success(info)


def text_result(text: Any) -> TryResult:
    if not isinstance(text, str | None):
        raise _unstorable(f"must be text or None, not {type(text).__name__}")
    return _success(_json.sendable(text or ""))


def _success(info: str) -> TryResult:
    size = len(info) if info.isascii() else len(info.encode())
    if size > MAX_RESULT_BYTES:
        raise _unstorable(f"is {size:,} bytes, over the limit of 256 KiB")
    return TryResult(OUTCOME_SUCCEEDED, info)


def _unstorable(cause: str) -> PermanentFailure:
    """A result that cannot be stored fails the run for good: a retry would only repeat the work."""
    return PermanentFailure(f"the handler's result {cause}")


def mismatch_result(error: DataMismatch, deploy_window_s: float | None) -> TryResult:
    """The server snoozes the run instead, until the deploy window has passed."""
    window_ms = None
    if deploy_window_s is not None:
        window_ms = _delay_ms(min(deploy_window_s, _MAX_DELAY.total_seconds()))
    return error_result(error)._replace(data_mismatch=True, deploy_window_ms=window_ms)


def error_result(error: BaseException) -> TryResult:
    if isinstance(error, Snooze):
        return TryResult(
            OUTCOME_RELEASED, message_info("snoozed"), error._delay_ms, pause_key=error._pause_key
        )
    if isinstance(error, Interrupted):
        return TryResult(OUTCOME_RELEASED, SHUTDOWN_INFO, interrupted=True)
    if isinstance(error, Suspended):
        return TryResult(OUTCOME_SUSPENDED, "")
    text = text_of(error)
    if not isinstance(error, Failure):
        kind = type(error).__name__
        details = {
            "message": f"{kind}: {text}" if text else kind,
            "type": kind,
            "class": class_path(error),
            "traceback": "".join(traceback.format_exception(error)),
        }
        return TryResult(OUTCOME_FAILED, _failure_info(details))
    if isinstance(error._info, str):
        info = _json.sendable(error._info[:_MAX_FAILURE_BYTES])
    else:
        try:
            info = _failure_info({"message": text, **(error._info or {})})
        except Exception as fault:
            info = message_info(f"{text} (its info cannot be encoded as JSON: {fault})")
    outcome = OUTCOME_FAILED_PERMANENTLY if isinstance(error, PermanentFailure) else OUTCOME_FAILED
    return TryResult(
        outcome, info, error._delay_ms, error._min_delay_ms, pause_key=error._pause_key
    )


def class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ raised)"


def _failure_info(details: dict[str, Any]) -> str:
    """JSON within the limit. The longest text loses its middle, as both ends tend to matter."""
    while len((info := _json.encode(details)).encode()) > _MAX_FAILURE_BYTES:
        key = max(details, key=lambda each: len(_json.encode(details[each])))
        value = details[key]
        if isinstance(value, str) and len(value) > 64:
            kept = min(len(value) * 2 // 5, _MAX_FAILURE_BYTES // 2)
            details[key] = f"{value[:kept]} [...] {value[-kept:]}"
        else:
            details = {"message": str(details["message"]), "omitted": "the info was over 8 KiB"}
    return info
