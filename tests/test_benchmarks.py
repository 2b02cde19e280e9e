"""The benchmarks still run. No figure is judged here: the machine may be busy."""

import json
import subprocess
import sys

import pytest

from benchmarks.cases import CASES
from benchmarks.lab import Lab
from benchmarks.model import Case, Entry, Result, Target
from benchmarks.report import verdict_cells
from tests.support.tools import ROOT


def bench(*arguments, **options):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)


@pytest.mark.slow
def test_main_cases_measure_dueline_and_leave_nothing_behind(tmp_path, monkeypatch):
    scratch, output = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    figure_of = {"drain-1000": "runs/s", "enqueue-batch": "runs/s", "pickup": "ms p50"}

    done = bench(
        *figure_of, "--scale", 0.01, "--repeat", 1, "--only", "dueline-sqlite", "--json", output
    )

    assert done.returncode == 0, done.stderr
    cases = json.loads(output.read_text())["cases"]
    for name, figure in figure_of.items():
        values = [value for entry in cases[name]["samples"].values() for value in entry[figure]]
        assert min(values) > 0
        assert f"(`{name}`)" in done.stdout
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "way"), [("producers", "HTTP"), ("workers", "--post"), ("waits", "Python, async")]
)
def test_an_interface_is_measured_with_both_sizes_of_data(case, way):
    entry = next(each for each in CASES[f"interfaces-{case}"].entries if each.variant == way)

    with Lab(scale=0.001) as lab:
        figures = entry.measure(lab, entry.contender)

    assert min(figures["/s, 100 B"], figures["/s, 100 KB"], figures["server MiB peak"]) > 0


@pytest.mark.parametrize(
    ("target", "rival", "measured", "outcome"),
    [
        (Target("ours", "f", ["low", "high"], at_least=0.5), "high", "0.50", "met"),
        (Target("ours", "f", ["low", "absent"], at_least=2.5), "low", "2", "**missed**"),
        (
            Target("ours", "f", ["low", "high"], at_least=1, sooner=True),
            "low",
            "0.50",
            "**missed**",
        ),
        (Target("ours", "f", ["low"], at_most=2), "low", "2", "met"),
        (Target("ours", "f", at_most=19), "", "20", "**missed**"),
        (Target("ours", "f", ["low"]), "low", "2", ""),
    ],
)
def test_a_median_is_judged_against_the_best_rival(target, rival, measured, outcome):
    result = Result(Case("case", "A case", [], [target]))
    for contender, values in {"ours": [1, 20, 900], "low": [10], "high": [40]}.items():
        for value in values:
            result.add(Entry(contender, None), {"f": value})

    (verdict,) = result.verdicts()

    cells = verdict_cells(verdict)
    number = cells[3].partition("\N{MULTIPLICATION SIGN}")[0]
    assert (cells[2], number, cells[5]) == (rival, measured, outcome)
