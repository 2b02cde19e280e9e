"""The entry point of the `dueline` command."""

import typer

from dueline_cli.serve import serve

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def dueline() -> None:
    """A scheduler that loses no tick and no run, and can say why something has not run."""


def main() -> None:
    app()
