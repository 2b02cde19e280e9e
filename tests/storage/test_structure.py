"""What docs/architecture.md says of the code is so."""

import re

from tests.support.tools import ROOT

SERVER = ROOT / "service" / "dueline_server"
PAGE = (ROOT / "docs" / "architecture.md").read_text()
# Each of these adds a run, or changes its phase or its lane.
STATE_CHANGES = re.compile(
    r"\b(insert\.insert|lease\.grant|pending\.(change_phase|move_to_limits|make_ready)"
    r"|pending\.(change_lane|update)"
    r"|finish\.(succeed|end_tries|ask_to_stop|finish|revive))\("
)


def test_only_transitions_change_a_runs_state():
    callers = {path for path in SERVER.rglob("*.py") if STATE_CHANGES.search(path.read_text())}
    assert callers == {
        SERVER / "engine" / name for name in ("transitions.py", "limit_transitions.py")
    }


def test_the_files_and_functions_that_it_names_exist():
    paths = re.findall(r"`([\w/]+/\w*(?:\.py|\.proto)?)`", PAGE)
    assert len(paths) > 30
    tops = (ROOT, ROOT / "clients/python/dueline", SERVER, SERVER / "api", SERVER / "store")
    assert [p for p in paths if not any((top / p).exists() for top in tops)] == []
    for module, path in {
        "run_state": "domain/run_state.py",
        "transitions": "engine/transitions.py",
    }.items():
        for name in set(re.findall(rf"`{module}\.(\w+)`", PAGE)) - {"py"}:
            assert f"def {name}(" in (SERVER / path).read_text()
