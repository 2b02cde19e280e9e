"""`dueline top`."""

import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count as count_up
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from dueline import DeadlineExceededError, DuelineError, UnavailableError
from dueline_cli import output, values, words
from dueline_cli.commands import queues, workers
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, option

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.queue_pb2 import Queue
    from dueline.v1.worker_pb2 import WorkerStatus

# Counting a large backlog is real work for the server.
_SHORTEST_INTERVAL_MS = 100
_LONGEST_INTERVAL_MS = 86_400_000


class _Frame(NamedTuple):
    at: str
    queues: "list[Queue]"
    workers: "list[WorkerStatus]"
    error: str = ""

    def lines(self, most_rows: int | None = None) -> list[str]:
        """The busiest queues come first, so that a short screen shows what matters."""
        if self.error:
            return [output.as_text(f"{self.at}  trying again: {self.error}")]
        totals = ", ".join(
            f"{sum(getattr(queue, field) for queue in self.queues):,} {field}"
            for field in ("ready", "scheduled", "blocked", "running", "failed")
        )
        busiest = sorted(self.queues, key=lambda q: -(q.ready + q.blocked + q.running))
        return [
            f"{self.at}  {totals}; {words.count(len(self.workers), 'worker')}",
            "",
            *_cut(output.table(busiest, queues.COLUMNS), most_rows),
            "",
            *_cut(output.table(self.workers, workers.COLUMNS), most_rows),
        ]


def _cut(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"and {len(lines) - most + 1:,} more"]


def top(
    server: Server,
    interval: Annotated[str, option("interval", "Between refreshes.", "SPAN")] = "2s",
    count: Annotated[
        int | None,
        option("count", "Stop after this many; 0 never.  [default: 1 off a terminal]", "N", min=0),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Watch queues and workers, until Ctrl-C."""
    interval_ms = values.milliseconds("--interval", interval)
    if not _SHORTEST_INTERVAL_MS <= interval_ms <= _LONGEST_INTERVAL_MS:
        raise typer.BadParameter("must be from 100ms to 1d", param_hint="--interval")
    is_live = sys.stdout.isatty() and not as_json and not count
    with server.connect() as client:
        most = 1 if count is None and not is_live else count
        frames = _frames(client, interval_ms / 1_000, most)
        if is_live:
            return _show_live(frames)
        for number, frame in enumerate(frames):
            if as_json:
                output.say_json(frame._asdict(), indent=None)
            else:
                output.say_block("\n".join([""] * bool(number) + frame.lines()))


def _frames(client: "Client", interval_s: float, most: int | None) -> Iterator[_Frame]:
    """After the first, an outage is shown and waited out."""
    for number in range(most) if most else count_up():
        if number:
            time.sleep(interval_s)
        now = words.instant(datetime.now(UTC))
        try:
            present = [each for each in client.list_workers(page_size=1_000) if each.connected]
            yield _Frame(now, list(client.list_queues(page_size=1_000)), present)
        except DuelineError as error:
            if not (number and isinstance(error, UnavailableError | DeadlineExceededError)):
                raise
            yield _Frame(now, [], [], str(error))


def _show_live(frames: Iterator[_Frame]) -> None:
    from rich.live import Live
    from rich.text import Text

    try:
        with Live(screen=True, auto_refresh=False) as live:
            for frame in frames:
                # Three lines are for the totals and the gaps; the two tables share the rest.
                lines = frame.lines(max((live.console.height - 3) // 2, 2))
                live.update(Text("\n".join(lines), no_wrap=True, overflow="crop"), refresh=True)
    except KeyboardInterrupt:
        return
