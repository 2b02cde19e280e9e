"""Reads the examples out of a page of the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def python_examples(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def table(page, first_heading):
    """The cells of each row of the table that starts with this heading."""
    start = re.escape(f"| {first_heading} |")
    [body] = re.findall(rf"^{start}.*\n.*\n((?:\|.*\n)+)", (DOCS / page).read_text(), re.MULTILINE)
    rows = (re.split(r"(?<!\\)\|", row)[1:-1] for row in body.splitlines())
    return [[cell.strip(" `").replace("\\|", "|") for cell in row] for row in rows]


def run_example(source):
    """Returns the names that it defined."""
    names = {"__name__": "__main__"}
    exec(compile(source, "<example>", "exec"), names)
    return names
