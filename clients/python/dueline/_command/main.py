"""The entry point of `python -m dueline`."""

import argparse
import sys
from collections.abc import Sequence

from dueline._command import options
from dueline._command.running import run_modules
from dueline._errors import DuelineError


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    parser = argparse.ArgumentParser(
        prog="python -m dueline",
        description="Run the tasks of Python modules, until SIGTERM or Ctrl-C.",
        epilog="Each option is also DUELINE_<OPTION> in the environment.",
        allow_abbrev=False,
    )
    parser.add_argument("modules", nargs="+", metavar="MODULE", help="Such as shop.tasks.")
    options.add_to(parser)
    given = vars(parser.parse_intermixed_args(arguments))
    try:
        run_modules(given["modules"], options.read(given))
    except DuelineError as error:
        print(f"dueline: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:  # It came while the modules were being imported.
        return 130
    return 0
