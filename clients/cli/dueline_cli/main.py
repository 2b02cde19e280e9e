"""The entry point of the `dueline` command."""

from collections.abc import Sequence
from typing import Annotated

import typer

from dueline import DuelineError, __version__
from dueline_cli import output
from dueline_cli.commands import (
    advance,
    apps,
    audit,
    backup,
    check,
    copy,
    cron,
    dev,
    events,
    explain,
    info,
    jobs,
    pauses,
    programs,
    queues,
    runs,
    starting,
    tokens,
    top,
    workers,
)
from dueline_cli.options import add_commands
from dueline_cli.serve import serve

app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
add_commands(app, serve, starting.enqueue, starting.run, starting.invoke, explain.explain)
add_commands(app, cron.cron, top.top, apps.apply, apps.schema, programs.host, programs.work)
add_commands(app, dev.dev, check.check, advance.advance)
add_commands(app, pauses.pause, pauses.resume, pauses.pauses)
add_commands(app, audit.audit, backup.backup, copy.copy, info.info)
for group in (
    jobs.group,
    runs.group,
    events.group,
    queues.group,
    workers.group,
    apps.group,
    tokens.group,
):
    app.add_typer(group)


@app.callback(invoke_without_command=True)
def dueline(
    context: typer.Context,
    # Not DUELINE_VERSION, which a Dockerfile may well set for itself.
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A scheduler that loses no tick and no run, and can say why something has not run.

    Options go after the command. Each is also DUELINE_<OPTION> in the environment.
    """
    if version:
        output.say(f"dueline {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


_command = typer.main.get_command(app)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    try:
        return _command.main(arguments, prog_name="dueline", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = error.format_message()
        if context := getattr(error, "ctx", None):
            hint = f"see `{context.command_path} -h`"
            if context.parent is None and hasattr(error, "option_name"):
                hint = f"options go after the command; {hint}"
            message = f"{' '.join(message.split()).rstrip('.')} ({hint})"
        output.note(message)
        return error.exit_code
    except DuelineError as error:
        for line in output.error_lines(error):
            output.note(line)
        return 1
    except OSError as error:
        output.note(str(error))
        return 1
