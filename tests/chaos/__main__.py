"""Runs work through servers that are being killed, frozen and cut off, and checks the outcome."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, event_checker, workflow_checker
from tests.chaos.storm import storm

# PostgreSQL has more servers, and more ways to fail.
_POSTGRES_SHARE = 0.7
_VIOLATIONS_SHOWN = 5


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the runs and the faults")
    parser.add_argument("--faults", type=int, default=200, help="over both databases")
    parser.add_argument("--runs", type=int, default=100_000, help="at least; over both databases")
    parser.add_argument(
        "--break-fencing", action="store_true", help="patch the servers, to see the checker fail"
    )
    arguments = parser.parse_args()
    if arguments.faults < 0 or arguments.runs < 10:
        parser.error("--faults must be at least 0, and --runs at least 10")
    return arguments


def _print(verdict):
    print("  " + ", ".join(f"{count:,} {name}" for name, count in verdict.figures().items()))
    print("  " + ", ".join(f"{count} {name}" for name, count in sorted(verdict.faults.items())))
    races = workflow_checker.races(verdict.workflows) | event_checker.timings(verdict.events)
    print("  " + ", ".join(f"{count:,} {name}" for name, count in races.items()))
    peaks = sorted(checker.peaks(verdict.evidence).items())
    shown = (f"{name} {seen}/{most}" for name, (seen, most) in peaks if "worker" not in name)
    print(f"  peaks: {', '.join(shown)}")
    for rule, found in verdict.violations.items():
        print(f"  {len(found):,} {rule}:", *found[:_VIOLATIONS_SHOWN], sep="\n    ")


def main():
    arguments = _arguments()
    faults, runs = (round(n * _POSTGRES_SHARE) for n in (arguments.faults, arguments.runs))
    shares = {
        "postgres": (faults, runs),
        "sqlite": (arguments.faults - faults, arguments.runs - runs),
    }
    failed = False
    for database, (fault_count, run_count) in shares.items():
        folder, started = Path(tempfile.mkdtemp(prefix="dueline-chaos-")), time.monotonic()
        print(f"{database}, seed {arguments.seed}, logging to {folder}", flush=True)
        verdict = storm(
            database,
            folder,
            seed=arguments.seed,
            fault_count=fault_count,
            run_count=run_count,
            server_module="tests.chaos.unfenced" if arguments.break_fencing else "dueline_cli",
        )
        _print(verdict)
        outcome = "FAILED, logs kept" if verdict.violations else "passed"
        print(f"  {outcome}, in {time.monotonic() - started:.0f} s", flush=True)
        if verdict.violations:
            failed = True
        else:
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
