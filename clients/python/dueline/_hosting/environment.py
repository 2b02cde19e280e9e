"""The variables that a child gets."""

import os
from collections.abc import Mapping
from typing import Any

from dueline import JobPayload, Tls
from dueline._command import words

_APP_QUEUE_PREFIX = "app/"
# Shorter text is no real token, and could match innocent values.
_SHORTEST_TOKEN_CHARACTERS = 16


def inherited(server: Mapping[str, Any]) -> dict[str, str]:
    """This process's variables, less its own settings, plus where the server is.

    `server` is a client's `address`, `token` and `tls`. The settings hold secrets, and would
    steer a `dueline` command that the child runs.
    """
    token = server["token"].strip()
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("DUELINE_")
        and name not in ("TRACEPARENT", "TRACESTATE")
        and not (len(token) >= _SHORTEST_TOKEN_CHARACTERS and token in value)
    }
    tls = server["tls"] or Tls()
    where = {
        "DUELINE_ADDRESS": server["address"],
        "DUELINE_TLS": "1" if server["tls"] else "",
        "DUELINE_TLS_CA": os.fsdecode(os.path.abspath(tls.ca)) if tls.ca else "",
        "DUELINE_TLS_SERVER_NAME": tls.server_name,
    }
    return variables | {name: value for name, value in where.items() if value}


def app_of(queue: str) -> str:
    """Empty for an ordinary queue."""
    return queue.removeprefix(_APP_QUEUE_PREFIX) if queue.startswith(_APP_QUEUE_PREFIX) else ""


def queue_of(app: str) -> str:
    return _APP_QUEUE_PREFIX + app


def about(run: JobPayload) -> dict[str, str]:
    """None of these is the variable of an option. What does not apply is left unset."""
    app = app_of(run.queue)
    variables = {
        "DUELINE_RUN_ID": run.id,
        "DUELINE_RUN_TYPE": run.job_type,
        "DUELINE_RUN_QUEUE": run.queue,
        "DUELINE_RUN_ATTEMPTS": str(run.attempts),
        "DUELINE_RUN_JOB": run.job_name,
        "DUELINE_RUN_SCHEDULED_FOR": words.instant(run.scheduled_for) if run.scheduled_for else "",
        "DUELINE_RUN_TENANT": "" if run.tenant_id is None else str(run.tenant_id),
        "DUELINE_RUN_ACTOR": "" if run.actor_json == "null" else run.actor_json,
        "DUELINE_RUN_APP": app,
        "DUELINE_CAPABILITY": run.job_type if app else "",
        "TRACEPARENT": run.traceparent,
    }
    return {name: value for name, value in variables.items() if value}
