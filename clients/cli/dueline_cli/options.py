"""How commands are declared: options that are also variables, and options shared as a class."""

import dataclasses
import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from dueline import InvalidArgumentError
from dueline._command import options as worker_options
from dueline_cli import output

# These say where things are, or how to print. Any other option changes what a client command does.
_EXPECTED_IN_ENVIRONMENT = ("address", "token", "tls", "db", "as_json")
# Each of these lets a command destroy something, which a leftover variable must never allow.
_WAIVERS = ("allow_empty", "force", "replace")
_REPEAT_ADVICE = {
    "--exec": "start a worker for each command, or branch on $DUELINE_RUN_TYPE in one",
    "--post": "start a worker for each URL",
    "--cron": "make a job for each schedule",
}


def option(name: str, meaning: str, metavar: str | None = None, **more: Any) -> Any:
    """`--name`, which is also DUELINE_NAME."""
    variable = "DUELINE_" + name.partition("/")[0].upper().replace("-", "_")
    return typer.Option(
        f"--{name}", envvar=variable, show_envvar=False, help=meaning, metavar=metavar, **more
    )


def argument(metavar: str, meaning: str) -> Any:
    return typer.Argument(metavar=metavar, help=meaning, show_default=False)


AsJson = Annotated[bool, option("json", "Print JSON, for scripts.")]
DryRun = Annotated[bool, option("dry-run", "Say what would happen, and change nothing.")]
Reason = Annotated[str | None, option("reason", "Why, for the audit trail.", "TEXT")]
JobName = Annotated[str, argument("NAME", "The job's name.")]
Limit = Annotated[int, option("limit", "Most rows to print; 0 for all.", "N", min=0)]
Database = Annotated[str, option("db", "A SQLite file, or a postgresql:// URL.", "PATH_OR_URL")]
DEFAULT_DATABASE = "./dueline.db"


def is_from_environment(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "ENVIRONMENT"


class _RefusesRepeats(TyperCommand):
    """Refuses a second value of an option that takes one, which would replace the first unseen."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(given).items():
            if times > 1 and not (parameter.multiple or ctx.resilient_parsing):
                cause = _REPEAT_ADVICE.get(parameter.opts[0], "keep the one that you mean")
                hint = "/".join(parameter.opts + parameter.secondary_opts)
                raise typer.BadParameter(f"is given more than once; {cause}", ctx, param_hint=hint)
        return super().parse_args(ctx, args)


def add_commands(app: typer.Typer, *functions: Callable[..., None], **named: Any) -> None:
    """Adds a command for each function.

    A parameter whose type is a dataclass stands for all the options that are its fields. One that
    is annotated with a table of worker options stands for those, and gets `Worker`'s arguments.
    """
    for name, function in ({each.__name__: each for each in functions} | named).items():
        app.command(name, cls=_RefusesRepeats)(_as_command(function))


def _as_command(function: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(function).parameters
    shared: dict[str, Any] = {
        name: each.annotation
        for name, each in own.items()
        if dataclasses.is_dataclass(each.annotation)
    }
    tables = {
        name: table
        for name, each in own.items()
        for table in getattr(each.annotation, "__metadata__", ())
        if isinstance(table, tuple)
    }
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = {"context": inspect.Parameter("context", keyword, annotation=typer.Context)}
    parameters |= {name: each for name, each in own.items() if name not in shared | tables}
    parameters |= {each.key: _as_parameter(each) for table in tables.values() for each in table}
    for kind in reversed(shared.values()):
        parameters |= inspect.signature(kind).parameters

    @functools.wraps(function)
    def command(**values: Any) -> None:
        # A server is normally set up through its environment, and its log has a format to keep.
        if function.__name__ != "serve":
            _announce_variables(values["context"])
        for name, kind in shared.items():
            values[name] = kind(**{f.name: values.pop(f.name) for f in dataclasses.fields(kind)})
        values |= {name: _worker_arguments(table, values) for name, table in tables.items()}
        function(**{name: values[name] for name in own})

    signature = inspect.Signature([each.replace(kind=keyword) for each in parameters.values()])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return command


def _as_parameter(declared: worker_options.Option) -> inspect.Parameter:
    kind: Any = list[str] if declared.is_repeatable else str if declared.metavar else bool
    annotation = Annotated[kind | None, option(declared.name, declared.meaning, declared.metavar)]
    return inspect.Parameter(
        declared.key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _worker_arguments(
    table: tuple[worker_options.Option, ...], given: dict[str, Any]
) -> dict[str, Any]:
    try:
        return worker_options.read(given, table)
    except InvalidArgumentError as error:
        source, _, cause = str(error).partition(": ")
        raise typer.BadParameter(cause, param_hint=source) from None


def _announce_variables(context: typer.Context) -> None:
    """A variable left over from another command must not steer this one unseen."""
    for each in context.command.params:
        name = each.name or ""
        if is_from_environment(context, name) and not name.startswith(_EXPECTED_IN_ENVIRONMENT):
            if name in _WAIVERS and context.params[name]:
                cause = f"is set by {each.envvar}, but must be on the command line"
                raise typer.BadParameter(cause, param_hint=each.opts[0])
            output.note(f"{each.opts[0]} is set by {each.envvar} in the environment")


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if is_bare and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)


def command_group(name: str, meaning: str, **commands: Callable[..., None]) -> typer.Typer:
    """With no subcommand, the group runs its `list`."""
    group = typer.Typer(name=name, help=meaning, cls=_ListsByDefault, rich_markup_mode=None)
    add_commands(group, **commands)
    return group
