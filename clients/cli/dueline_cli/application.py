"""Finds the Python that runs an application's modules, for `dev`, `work` and `check`."""

import shutil
import subprocess
import sys
from pathlib import Path

from dueline import __version__
from dueline_cli.output import CommandError

# `uv tool install` and `pipx install` each leave one of these in the environment that they make.
_TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")
_PRINT_SDK_VERSION = "import dueline; print(dueline.__version__)"


def is_installed_as_tool() -> bool:
    """A tool has an environment to itself, which lacks the application's packages."""
    return any(Path(sys.prefix, name).exists() for name in _TOOL_RECEIPTS)


def find_python(*, needs_same_version: bool = False) -> str:
    """This command's own Python or, for a tool, the first on PATH, which must have the SDK."""
    if not is_installed_as_tool():
        return sys.executable
    remedy = "activate your application's environment, and install dueline-client in it"
    python = shutil.which("python3")
    if python is None:
        raise CommandError(f"there is no python3 on PATH to import your modules; {remedy}")
    # With -P, a folder here that happens to be called `dueline` is not taken for the SDK.
    asked = subprocess.run([python, "-P", "-c", _PRINT_SDK_VERSION], capture_output=True, text=True)
    if asked.returncode != 0:
        raise CommandError(f"{python} would import your modules, but lacks the SDK; {remedy}")
    version = asked.stdout.strip()
    if needs_same_version and version.split(".")[:2] != __version__.split(".")[:2]:
        raise CommandError(
            f"{python} has dueline-client {version}, and this command is {__version__}; "
            "upgrade the older of the two"
        )
    return python
