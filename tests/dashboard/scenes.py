"""Fills a server on the injected clock with a shop's work, for tests of looks and pictures."""

import json
import random

from dueline_server.web.history import History
from tests.support.calls import lease, result
from tests.workflows import moves

SMTP_ERROR = "SMTPServerDisconnected: connection to smtp-{}.shop.example:587 closed unexpectedly"
LONG_ERROR = (
    'IntegrityError: duplicate key value violates unique constraint "invoices_number_key"\n'
    "DETAIL: Key (tenant_id, number)=(7, 2027-000419) already exists. The statement was INSERT "
    "INTO invoices (tenant_id, number, customer_id, total_cents) VALUES (%s, %s, %s, %s)"
)
TRACEBACK = (
    'Traceback (most recent call last):\n  File "/srv/shop/tasks.py", line 41, in handle\n'
    "    connection.execute(statement, parameters)"
)


def error(message):
    return json.dumps({"message": message, "traceback": TRACEBACK})


def sample_backlog(server):
    server.run(History(server.engine.storage).sample())


def busy(server, minutes=3):
    """Returns the paths of the pages that have something to show."""
    api, chance = server.api, random.Random(7)
    api.upsert("sync-stock", "sync_stock", cron_expr="* * * * *")
    api.upsert("finance-invoice-019", "invoice", pool="billing", cron_expr="*/2 * * * *")
    api.upsert("nightly-report", "report", cron_expr="0 3 * * *", timezone="Europe/Berlin")
    schedule = {"id": "read", "cron": "0 */5 * * * *", "capability": "read_meter"}
    api.ApplyManifest(
        manifest={"name": "meter", "provides": ["read_meter"], "schedules": [schedule]}
    )
    api.UpdateQueue(name="billing", concurrency_limit=4)
    api.Enqueue(runs=[{"job_type": "remind", "delay_ms": 86_400_000}] * 128)
    queues = ["default", "billing", "email", "app/meter"]
    for minute in range(minutes):
        count = chance.randint(10, 20) + 25 * (minutes // 2 <= minute < minutes // 2 + 5)
        api.Enqueue(runs=[{"job_type": "send_email", "queue": "email"}] * count)
        taken = api.reserve(26, queues=queues, worker_id="web-1", lease_ms=120_000)
        took_s = chance.randint(5, 25)
        server.advance(took_s)
        api.ReportResult(results=[result(run, info='{"ok": true}') for run in taken])
        sample_backlog(server)
        server.advance(60 - took_s)
    api.subscribe(queues=queues, worker_id="web-1", capacity=16, lease_ms=3_600_000).sync()
    return ["/", "/jobs", "/job?name=sync-stock", "/runs", "/queues", "/workers", "/apps"]


def in_trouble(server):
    """Returns the paths of the pages that show it."""
    api = server.api
    api.upsert("finance-invoice-020", "invoice", pool="ledger", cron_expr="* * * * *")
    api.upsert("warm-cache", "warm", cron_expr="*/2 * * * *", timezone="Europe/Berlin")
    api.PauseJob(job_name="warm-cache")
    api.Enqueue(runs=[{"job_type": "send_sms", "queue": "sms", "tenant_id": 7}] * 65)
    outcomes = [
        result(run, "FAILED_PERMANENTLY", info=error(SMTP_ERROR.format(number % 3)))
        for number, run in enumerate(api.reserve(65, queues=["sms"], worker_id="sms-1"))
    ]
    api.ReportResult(results=outcomes)
    api.Enqueue(runs=[{"job_type": "resize", "queue": "media"}] * 54)
    patient = {"max_retries": 25, "base_delay_ms": 60_000, "backoff_multiplier": 1}
    retrying = api.enqueue("charge", queue="ledger", retry_policy=patient, data='{"order": 7}')
    for _ in range(4):
        server.advance(75)
        sample_backlog(server)
        for run in api.reserve(5, queues=["ledger"], worker_id="ledger-1"):
            api.report(run, "FAILED", info=error(LONG_ERROR))
    return [
        *("/", "/jobs", "/job?name=warm-cache", "/job?name=finance-invoice-020"),
        *("/runs?state=failed", f"/runs/{retrying}", "/failures", "/confirm/retry?state=failed"),
    ]


def workflow(server):
    """A run that has stored a step, added children and logged, and now waits for a signal."""
    api, held = server.api, {"queues": ["close"], "worker_id": "ledger-1", "lease_ms": 3_600_000}
    first = api.enqueue("fetch_orders", queue="close")
    run_id = api.enqueue("close_month", queue="close", after=[first])
    api.enqueue("mail_report", queue="close", after=[run_id])
    [fetching] = api.reserve(**held)
    server.advance(60)
    api.report(fetching)
    server.advance()
    [run] = api.reserve(**held)
    server.advance(60)
    stored = {"number": 1, "outcome": "OUTCOME_SUCCEEDED", "value_json": "419"}
    stored |= {"duration_ms": 58_400, "started_after": 0}
    api.StoreStep(**lease(run), name="freeze ledger", **stored)
    api.Enqueue(runs=[{"job_type": "invoice", "parent": lease(run)}] * 60)
    server.advance(60)
    unlucky, *children = api.reserve(40, **held)
    server.advance(60)
    api.report(unlucky, "FAILED_PERMANENTLY", info=error(LONG_ERROR))
    api.ReportResult(results=[result(child) for child in children])
    server.advance(60)
    wait = {"kind": "STEP_KIND_SIGNAL", "name": "approval", "number": 1, "delay_ms": 86_400_000}
    api.StartWait(**lease(run), **wait)
    output = {
        "progress": {"done": 40, "total": 60, "message": "invoices written"},
        "log": b"".join(b"INFO invoice 2027-%06d written\n" % n for n in range(40)),
    }
    api.report(run, "SUSPENDED", output=output)
    server.advance(300)
    return [f"/runs/{run_id}"]


def events(server):
    """An order's events: one starts a job and is skipped by another, and one wakes the run."""
    api = server.api
    api.upsert("fulfil", "fulfil", on_event="order.placed")
    api.upsert("thank", "thank", on_event="order.placed", enabled=False)
    api.PublishEvent(name="order.placed", key="42", data_json='{"order": 42, "item": "kettle"}')
    server.advance(90)
    api.PublishEvent(name="order.paid", key="42", data_json='{"amount": 1999}')
    paid = {"events": [{"name": "order.paid", "key": "42"}], "delay_ms": 1}
    moves.wait(api, moves.take(api, "fulfil"), "EVENT", "order.paid[42]", **paid)
    return ["/events"]
