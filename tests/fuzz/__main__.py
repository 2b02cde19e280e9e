"""Runs fuzz targets under atheris, one after another, and stops at the first fault."""

import argparse
import importlib
import signal
import subprocess
import sys
from pathlib import Path

import atheris

from tests.fuzz import TARGETS

# This is processor time, so a busy machine does not make an input look slow.
MAX_SECONDS_PER_INPUT = 5
MAX_INPUT_BYTES = 4_096
# Coverage of these guides the fuzzer. Instrumenting more would only slow it down.
PARSERS = (
    "dueline._command.values",
    "dueline_cli.importers",
    "dueline_cli.job_",
    "dueline_cli.rates",
    "dueline_cli.setting_kinds",
    "dueline_cli.values",
    "dueline_server.api.json_requests",
    "dueline_server.api.protobuf_requests",
    "dueline_server.domain.cron",
    "dueline_server.domain.jobs",
    "dueline_server.store.urls",
)


class TooSlow(BaseException):
    """This is no Exception, so that no parser can catch it."""


def raise_too_slow(*_):
    raise TooSlow(f"one input took over {MAX_SECONDS_PER_INPUT} s")


def instrument_parsers():
    for name, module in list(sys.modules.items()):
        for owner in [module, *vars(module).values()] if name.startswith(PARSERS) else ():
            if owner is module or (isinstance(owner, type) and owner.__module__ == name):
                for member in vars(owner).values():
                    if hasattr(member, "__code__") and member.__module__ == name:
                        atheris.instrument_func(member)


def fuzz(name, folder, seconds):
    """libFuzzer ends the process, so this never returns."""
    target = importlib.import_module(f"tests.fuzz.{name}")
    corpus, dictionary = folder / name, folder / f"{name}.dict"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
        # This also loads the modules that a parser imports only when it is called.
        target.check(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS)
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))
    instrument_parsers()

    def check_in_time(data):
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS_PER_INPUT)
        target.check(data)
        signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, raise_too_slow)
    flags = {
        "artifact_prefix": f"{corpus}-",
        "dict": dictionary,
        "max_len": MAX_INPUT_BYTES,
        "max_total_time": seconds,
        "print_final_stats": 1,
    }
    arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, check_in_time)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument(
        "--folder", type=Path, default=Path(".tools/fuzz"), help="keeps the corpus and the finds"
    )
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.folder, options.seconds)
    for name in TARGETS:
        command = [sys.executable, "-m", "tests.fuzz", *sys.argv[1:], "--target", name]
        if status := subprocess.call(command):
            sys.exit(status)


main()
