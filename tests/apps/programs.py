"""Apps on disk, and what becomes of their processes and runs."""

import json

import psutil

from tests.support.tools import eventually


def write_app(root, name, script="cat", **manifest):
    """An app that provides `<name>.go`, with a shell script for its entrypoint."""
    home = root / name
    home.mkdir(parents=True, exist_ok=True)
    (home / "main").write_text(f"#!/bin/sh\n{script}\n")
    (home / "main").chmod(0o755)
    document = {"name": name, "entrypoint": "./main", "provides": [f"{name}.go"], **manifest}
    write_manifest(home, json.dumps(document))
    return home


def write_manifest(home, text):
    (home / "draft").write_text(text)
    (home / "draft").replace(home / "manifest.json")


def schedule(app, schedule_id="tick", cron="0 0 * * * *", **more):
    return {"id": schedule_id, "cron": cron, "capability": f"{app}.go", **more}


def job_names(api):
    return [job.job_name for job in api.ListJobs().jobs]


def invoke(api, app, payload_json=""):
    return api.InvokeCapability(capability=f"{app}.go", payload_json=payload_json).status.id


def last_info(api, run_id, state="SUCCEEDED"):
    """Waits for the run to finish so."""
    run = api.GetRun(run_id=run_id, wait_ms=25_000).status
    assert api.state(run_id) == state, run
    return run.run_info[-1].info


def processes_in(pid_file, count):
    """Waits until a script has written so many process ids, one to a line."""
    eventually(lambda: pid_file.exists() and pid_file.read_text().count("\n") >= count)
    return [psutil.Process(int(pid)) for pid in pid_file.read_text().split()]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until_gone(processes):
    eventually(lambda: all(map(is_gone, processes)), message="a process is still there")
