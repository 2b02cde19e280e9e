"""What a case is made of, and how its figures are judged."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.lab import Lab

# By name, which includes the unit.
Figures = dict[str, float]


@dataclass(frozen=True)
class Entry:
    """One contender doing one variant of a case's work."""

    contender: str
    measure: Callable[[Lab, str], Figures]
    variant: str = ""
    # For long trials that no target's ratio rests on.
    once: bool = False

    @property
    def label(self) -> str:
        return label(self.contender, self.variant)


def label(contender: str, variant: str) -> str:
    return f"{contender}, {variant}" if variant else contender


@dataclass(frozen=True)
class Target:
    """An entry's median, as a ratio to the best of those it is `against`, or else by itself."""

    entry: str
    figure: str
    against: Sequence[str] = ()
    at_least: float | None = None
    at_most: float | None = None
    # The figure is a time, and the ratio says how many times sooner.
    sooner: bool = False

    def is_met_by(self, value: float) -> bool | None:
        if self.at_least is not None:
            return value >= self.at_least
        return None if self.at_most is None else value <= self.at_most


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    entries: Sequence[Entry]
    targets: Sequence[Target] = ()
    by_default: bool = True


class Verdict(NamedTuple):
    target: Target
    rival: str | None
    value: float


@dataclass
class Result:
    case: Case
    # By the entry's label, then by figure.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, entry: Entry, figures: Figures) -> None:
        for name, value in figures.items():
            self.samples.setdefault(entry.label, {}).setdefault(name, []).append(value)

    def verdicts(self) -> list[Verdict]:
        """For each target whose entries were measured."""
        verdicts = []
        for target in self.case.targets:
            medians = {
                entry: statistics.median(figures[target.figure])
                for entry, figures in self.samples.items()
                if target.figure in figures
            }
            if (ours := medians.get(target.entry)) is None:
                continue
            if not target.against:
                verdicts.append(Verdict(target, None, ours))
            elif rivals := [
                (medians[entry], entry) for entry in target.against if entry in medians
            ]:
                theirs, rival = min(rivals) if target.sooner else max(rivals)
                ratio = theirs / ours if target.sooner else ours / theirs
                verdicts.append(Verdict(target, rival, ratio))
        return verdicts


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
