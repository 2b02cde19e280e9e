"""The programs and tests in docs/local.md. Its commands are run with the other pages'."""

import subprocess
import sys

from tests.cli.command import environment
from tests.support.pages import save_modules


def test_the_script_runs_and_the_tests_pass(tmp_path):
    save_modules("local.md", tmp_path)

    def python(*arguments):
        options = {"cwd": tmp_path, "env": environment(), "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], **options)

    script = python("script.py")
    assert (script.stdout, script.stderr) == ("reminded 7\n", "")
    # Other plugins would only slow its start.
    tests = python("-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "dueline")
    assert "2 passed" in tests.stdout, tests.stdout + tests.stderr
