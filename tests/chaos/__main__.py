"""Runs work through servers that are being killed, frozen and cut off, and checks the outcome."""

import argparse
import itertools
import math
import multiprocessing
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, contention, event_checker, faults, trip_checker, workflow_checker
from tests.chaos.storm import storm

_VIOLATIONS_SHOWN = 5
_FAULTS_PER_LINE = 250


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the runs and the faults")
    add("--faults", type=int, default=1_000, help="over both databases (default 1,000)")
    add("--runs-per-fault", type=int, default=12, help="at least (default 12)")
    add("--minutes", type=float, default=math.inf, help="plans no more faults after so long")
    add("--only", choices=faults.KINDS, help="the one database; by default, both at once")
    add("--contention", type=int, default=60, metavar="SECONDS", help="before the first fault")
    add("--break-fencing", action="store_true", help="patch the servers, to see the checker fail")
    arguments = parser.parse_args()
    if min(arguments.faults, arguments.runs_per_fault) < 1 or arguments.contention < 0:
        parser.error(
            "--faults and --runs-per-fault must be at least 1, and --contention at least 0"
        )
    return arguments


def _counts(figures):
    return ", ".join(f"{count:,} {name}" for name, count in figures.items())


def _report(verdict, violations):
    yield _counts(verdict.figures())
    yield _counts(dict(sorted(verdict.faults.items())))
    yield _counts(workflow_checker.races(verdict.workflows) | event_checker.timings(verdict.events))
    yield _counts(trip_checker.cancels(verdict.trips))
    peaks = sorted(checker.peaks(verdict.evidence).items())
    shared = [(name, peak) for name, peak in peaks if not name.startswith(("worker", "line"))]
    yield "peaks: " + ", ".join(f"{name} {seen}/{most}" for name, (seen, most) in shared)
    yield f"longest call with the database up: {contention.longest_s(verdict.calls):.1f} s"
    for rule, found in violations.items():
        yield "\n    ".join([f"{len(found):,} {rule}:", *found[:_VIOLATIONS_SHOWN]])


def _turns(database, left, deadline):
    """The databases draw on one count of faults, so each takes as many as it has time for."""
    for count in itertools.count(1):
        if time.monotonic() > deadline or not left.acquire(block=False):
            return
        if count % _FAULTS_PER_LINE == 0:
            print(f"{database} has come to fault {count:,}", flush=True)
        yield


def _run(database, faults_left, arguments):
    folder, started = Path(tempfile.mkdtemp(prefix="dueline-chaos-")), time.monotonic()
    print(f"{database}, seed {arguments.seed}, logging to {folder}\n", end="", flush=True)
    verdict = storm(
        database,
        folder,
        seed=arguments.seed,
        turns=_turns(database, faults_left, started + 60 * arguments.minutes),
        runs_per_fault=arguments.runs_per_fault,
        contention_s=arguments.contention,
        server_module="tests.chaos.unfenced" if arguments.break_fencing else "dueline_cli",
    )
    violations = verdict.violations()
    outcome = "FAILED, logs kept" if violations else "passed"
    heading = f"{database} {outcome}, in {time.monotonic() - started:.0f} s"
    print("\n  ".join([heading, *_report(verdict, violations)]), flush=True)
    if violations:
        sys.exit(1)
    shutil.rmtree(folder)


def main():
    arguments = _arguments()
    # Nothing has started a thread or a connection yet, so it is safe to fork.
    forks = multiprocessing.get_context("fork")
    faults_left = forks.Semaphore(arguments.faults)
    storms = [
        forks.Process(target=_run, args=[database, faults_left, arguments])
        for database in ([arguments.only] if arguments.only else faults.KINDS)
    ]
    for each in storms:
        each.start()
    for each in storms:
        each.join()
    return int(any(each.exitcode for each in storms))


if __name__ == "__main__":
    sys.exit(main())
