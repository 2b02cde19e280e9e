"""`dueline advance`."""

from datetime import timedelta
from typing import Annotated

from dueline_cli import output, values, words
from dueline_cli.connection import LONG_CALL_TIMEOUT_S, Server
from dueline_cli.options import Reason, argument


def advance(
    server: Server,
    span: Annotated[str, argument("SPAN", "How far, such as 90m or 3d.")],
    reason: Reason = None,
) -> None:
    """Move the clock of a server with --test-clock, doing all that comes due on the way."""
    # A timedelta cannot hold every span, and the server refuses far shorter ones.
    by_ms = min(values.milliseconds("SPAN", span), timedelta.max // timedelta(milliseconds=1))
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress("Advancing the clock"):
        now = client.advance_clock(timedelta(milliseconds=by_ms), reason=reason)
    output.say(f"The server's time is {words.instant(now)}.")
