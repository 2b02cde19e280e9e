"""Runs Dueline and its peers in turn, and prints medians and ratios."""

import argparse
import json
import resource
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path

from benchmarks import machine, report
from benchmarks.cases import CASES
from benchmarks.contenders import CONTENDERS
from benchmarks.lab import Lab, TrialFailed
from benchmarks.model import Case, Result
from dueline import DuelineError

# Bounds the disk and the time that a slip of the finger can take.
_MOST_SCALE = 10
_OPEN_FILES = 16_384


def _arguments() -> argparse.Namespace:
    listing = [
        f"  {case.name:22}{case.title}{'' if case.by_default else ' (only if named)'}"
        for case in CASES.values()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["cases:", *listing, "", f"contenders: {', '.join(CONTENDERS)}"]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="see below")
    add("--repeat", type=int, default=3, help="trials of each contender (default 3)")
    add("--scale", type=float, default=1.0, help="multiplies the work (default 1)")
    add("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, metavar="CONTENDER")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]!r}; choose from {', '.join(CASES)}")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not 0 < arguments.scale <= _MOST_SCALE:
        parser.error(f"--scale must be above 0 and at most {_MOST_SCALE}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def _say(line: str) -> None:
    """Progress goes apart from the Markdown, so that the report can be sent to a file."""
    print(line, file=sys.stderr, flush=True)


def _run(lab: Lab, case: Case, repeat: int, only: Collection[str]) -> Result:
    """Contenders take turns, so that a slow spell of the machine falls on them all."""
    result = Result(case)
    _say(f"\n{case.name}: {case.title}")
    for turn in range(repeat):
        for entry in case.entries:
            if entry.contender not in only or (turn and entry.once):
                continue
            began = time.monotonic()
            try:
                figures = entry.measure(lab, entry.contender)
            except (TrialFailed, DuelineError) as failure:
                result.failures.append(f"{entry.label}: {failure}")
                outcome = f"FAILED: {failure}"
            else:
                result.add(entry, figures)
                outcome = ", ".join(f"{report.number(v)} {name}" for name, v in figures.items())
            _say(f"  {entry.label:32} {outcome} [{time.monotonic() - began:.0f} s]")
    for verdict in result.verdicts():
        _say("  => " + " | ".join(filter(None, report.verdict_cells(verdict))))
    return result


def main() -> int:
    arguments = _arguments()
    names = arguments.cases or [case.name for case in CASES.values() if case.by_default]
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)
    # A thousand workers need more sockets than the usual soft limit, and children inherit this.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    results, setting, interrupted = [], {}, False
    began = time.monotonic()
    with Lab(arguments.scale) as lab:
        try:
            setting = machine.describe(lab)
            for case in (CASES[name] for name in dict.fromkeys(names)):
                if any(entry.contender in arguments.only for entry in case.entries):
                    results.append(_run(lab, case, arguments.repeat, arguments.only))
        except KeyboardInterrupt:
            interrupted = True
            _say("\nInterrupted; the report holds the cases that were finished.")
    took = f"{time.monotonic() - began:.0f} s"
    setting |= lab.versions | {"Run": f"scale {lab.scale:g}, repeat {arguments.repeat}, {took}"}
    print("\n" + report.markdown(results, setting))
    if arguments.json:
        arguments.json.write_text(json.dumps(report.document(results, setting), indent=2) + "\n")
    return 130 if interrupted else int(any(result.failures for result in results))


if __name__ == "__main__":
    sys.exit(main())
