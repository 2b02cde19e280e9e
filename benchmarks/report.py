"""Results as Markdown and as JSON."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.model import Result, Verdict

_TIMES = "\N{MULTIPLICATION SIGN}"


def number(value: float) -> str:
    size = abs(value)
    return f"{value:,.{0 if size >= 100 or value == int(value) else 1 if size >= 10 else 2}f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _with_spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return "".join(map(number, values))
    return f"{number(statistics.median(values))} ({number(min(values))} to {number(max(values))})"


def figures_table(result: Result) -> str:
    names = list(dict.fromkeys(name for figures in result.samples.values() for name in figures))
    rows = [
        [entry, *(_with_spread(figures.get(name, [])) for name in names)]
        for entry, figures in result.samples.items()
    ]
    failures = "".join(f"\n\nFAILED: {failure}" for failure in result.failures)
    return (
        f"### {result.case.title} (`{result.case.name}`)\n\n{_table(['', *names], rows)}{failures}"
    )


def verdict_cells(verdict: Verdict) -> list[str]:
    target, rival, value = verdict
    unit = "" if rival is None else f"{_TIMES} sooner" if target.sooner else _TIMES
    wanted = "none"
    if target.at_least is not None:
        wanted = f"at least {target.at_least:g}{unit}"
    elif target.at_most is not None:
        wanted = f"at most {target.at_most:g}{unit}"
    outcome = {True: "met", False: "**missed**", None: ""}[target.is_met_by(value)]
    return [target.entry, target.figure, rival or "", number(value) + unit, wanted, outcome]


def targets_table(results: Sequence[Result]) -> str:
    header = ["case", "entry", "figure", "against", "measured", "target", "outcome"]
    return _table(header, ([r.case.name, *verdict_cells(v)] for r in results for v in r.verdicts()))


def markdown(results: Sequence[Result], setting: dict[str, str]) -> str:
    return "\n\n".join(
        [
            "## Figures\n\nEach is a median, with the lowest and highest in brackets.",
            *map(figures_table, results),
            "## Targets",
            targets_table(results),
            "## Hardware and versions",
            "\n".join(f"- {name}: {value}" for name, value in setting.items()),
        ]
    )


def document(results: Sequence[Result], setting: dict[str, str]) -> dict[str, Any]:
    cases = {
        result.case.name: {
            "title": result.case.title,
            "samples": result.samples,
            "failures": result.failures,
            "targets": [
                {**vars(target), "against": rival, "value": value, "met": target.is_met_by(value)}
                for target, rival, value in result.verdicts()
            ],
        }
        for result in results
    }
    return {"setting": setting, "cases": cases}
