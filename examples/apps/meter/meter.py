#!/usr/bin/env python3
"""Records free disk space. `dueline host` starts it for each call; it needs no SDK."""

import json
import os
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

BYTES_IN = {"MiB": 2**20, "GiB": 2**30}

# The app starts in its own folder.
READINGS = Path("readings")


def sample(unit: str) -> object:
    if unit not in BYTES_IN:
        sys.exit(f"unit: {unit!r} is not one of {', '.join(BYTES_IN)}")
    reading = {
        "at": datetime.now(UTC).isoformat(),
        "free": round(shutil.disk_usage(".").free / BYTES_IN[unit], 1),
        "unit": unit,
    }
    # Named after the run, so that a run that is delivered twice leaves one reading.
    READINGS.mkdir(exist_ok=True)
    draft = READINGS / os.environ["DUELINE_RUN_ID"]
    draft.write_text(json.dumps(reading))
    draft.replace(draft.with_suffix(".json"))
    return reading


def export() -> object:
    readings = [json.loads(path.read_text()) for path in READINGS.glob("*.json")]
    return sorted(readings, key=lambda reading: reading["at"])[-100:]


payload = json.load(sys.stdin)
if os.environ["DUELINE_CAPABILITY"] == "meter.sample":
    print(json.dumps(sample(payload.get("unit", "GiB"))))
else:
    print(json.dumps(export()))
