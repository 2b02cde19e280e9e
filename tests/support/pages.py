"""The examples in the manual's pages."""

import re

from tests.support.tools import ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def save_modules(page, folder):
    """Saves each Python example whose first line is a comment that names its file."""
    for module in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", module):
            (folder / named[1]).write_text(module)
