"""`dueline jobs import`."""

import contextlib
import importlib.util
import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from dueline_cli import output, values, words
from dueline_cli.importers.entries import NotCarried, Source, checked_zone
from dueline_cli.job_file import writing
from dueline_cli.options import argument, option


def import_jobs(
    owner: Annotated[str, option("owner", "Any name for this set of jobs.", "NAME")],
    file: Annotated[str | None, argument("[FILE]", "A crontab; - is standard input.")] = None,
    celery: Annotated[
        str | None, option("celery", "Read this application's beat schedule.", "MODULE:APP")
    ] = None,
    timezone: Annotated[
        str | None, option("timezone", "The source's machine's zone, if it names none.", "ZONE")
    ] = None,
    system: Annotated[
        bool | None,
        option(
            "system/--no-system",
            "Whether the crontab has a column of users.  [default: if in /etc or cron.d]",
        ),
    ] = None,
    after: Annotated[str | None, option("after", "Show the times after this.", "TIME")] = None,
) -> None:
    """Print a crontab or a Celery beat schedule as a file for `jobs sync`. Needs no server.

    Exits with 1 if anything could not be carried over; the file then has the rest.
    """
    from dueline_cli.importers import crontab, report

    if (file is None) == (celery is None):
        raise typer.BadParameter("give one of the two", param_hint="FILE or --celery")
    if celery is not None and system is not None:
        raise typer.BadParameter("is only for a crontab", param_hint="--system")
    for name, value in ("--owner", owner), ("--timezone", timezone), ("--celery", celery):
        if value is not None and not value.strip():
            raise typer.BadParameter("is empty", param_hint=name)
    try:
        zone = checked_zone(timezone) if timezone else None
    except NotCarried as refusal:
        raise typer.BadParameter(str(refusal), param_hint="--timezone") from None
    owner, now = owner.strip(), values.moment("--after", after) or datetime.now(UTC)

    with output.progress("Importing"):
        if file is None:
            source = _read_beat(celery or "", zone, now)
        else:
            source = crontab.read_crontab(file, owner, zone, system)
        text = report.job_file(source, owner, round(now.timestamp() * 1_000_000))
    output.say_block(writing.for_standard_output(text))
    _summarize(source)


def _read_beat(name: str, zone: str | None, now: datetime) -> Source:
    if importlib.util.find_spec("celery") is None:
        raise output.CommandError(
            "Celery is not installed beside this `dueline`; in the application's environment, run "
            "`uv run --with CLONE dueline jobs import ...`, where CLONE is Dueline's repository"
        )
    from dueline_cli.importers.celery_beat import read_beat

    # What the application prints must not end up in the file.
    with contextlib.redirect_stdout(sys.stderr):
        return read_beat(name, zone, now)


def _summarize(source: Source) -> None:
    left = [entry for entry in source.entries if entry.fault]
    for entry in source.entries:
        said = [f"not imported: {entry.fault}"] if entry.fault else []
        for line in said or [f"warning: {warning}" for warning in entry.warnings]:
            output.note(f"{source.name}: {entry.place}: {line}")
    imported = f"imported {words.count(len(source.entries) - len(left), 'job')}"
    if left:
        raise output.CommandError(f"{imported}, and left out {len(left):,}")
    output.note(f"{imported}; the top of the file says what is left to do")
