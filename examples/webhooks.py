"""Delivers webhooks in order for each endpoint, at most five a second.

Serve it with `python -m dueline examples.webhooks`, and send an event with
`client.enqueue(deliver.bind(url, {"type": "paid"}, order=42))`.
"""

import json
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from dueline import Context, RateLimit, RetryPolicy, Snooze, task


@task(
    # While an endpoint is down only its first event is tried, and the others keep their retries.
    concurrency_key="{url}",
    ordered=True,
    rate_limits=[RateLimit("{url}", 5, per_ms=1_000)],
    tags={"order": "{order}"},
    retry_policy=RetryPolicy(max_retries=12),
)
def deliver(ctx: Context, url: str, event: dict[str, Any], order: int) -> int:
    # An event may arrive twice, so the receiver gets an id to recognise it by.
    headers = {"content-type": "application/json", "webhook-id": ctx.run_id}
    try:
        with urlopen(Request(url, json.dumps(event).encode(), headers), timeout=10) as reply:
            return int(reply.status)
    except HTTPError as refusal:
        if refusal.code != 429:
            raise
        seconds = refusal.headers.get("retry-after", "")
        raise Snooze(int(seconds) if seconds.isdecimal() else 60, pause_key=True) from None
