"""The options that a job and an enqueued run have in common."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dueline_cli import rates, values
from dueline_cli.options import option

Priority = Annotated[int | None, option("priority", "Higher goes first.", "N")]
Weight = Annotated[int | None, option("weight", "How much worker capacity a run takes.", "N")]
WithTags = Annotated[
    list[str] | None, option("tag", "Only runs with this tag; repeatable.", "NAME=VALUE")
]


@dataclass(frozen=True)
class RunSettings:
    """`job_settings` says which field of a job each one sets."""

    queue: Annotated[str | None, option("queue", "The queue.  [default: default]", "NAME")] = None
    priority: Priority = None
    weight: Weight = None
    timeout: Annotated[
        str | None,
        option("timeout", "The limit on one try; 0 for none.  [default: the task's]", "SPAN"),
    ] = None
    start_within: Annotated[
        str | None,
        option("start-within", "Cancel a run not started this long after it is due.", "SPAN"),
    ] = None
    retries: Annotated[
        int | None,
        option("retries", "Tries after the first.  [default: the task's, or 3; a job 0]", "N"),
    ] = None
    retry_delay: Annotated[
        str | None,
        option("retry-delay", "Before the first retry; it doubles.  [default: 20s]", "SPAN"),
    ] = None
    rate_limit: Annotated[
        list[str] | None,
        option(
            "rate-limit", "A key's rate, as api=100/m or api=9/s,cost=2,shared; repeatable.", "RATE"
        ),
    ] = None
    tag: Annotated[
        list[str] | None, option("tag", "A tag to find its runs by; repeatable.", "NAME=VALUE")
    ] = None
    tenant: Annotated[int | None, option("tenant", "The tenant that it belongs to.", "N")] = None
    actor: Annotated[str | None, option("actor", "Who is acting, for the handler.", "JSON")] = None
    region: Annotated[
        str | None, option("region", "Only workers of this region take it.", "NAME")
    ] = None
    label: Annotated[
        list[str] | None, option("label", "Only workers with it take it; repeatable.", "KEY=VALUE")
    ] = None

    def as_keywords(self) -> dict[str, Any]:
        """For the SDK's `enqueue`."""
        from dueline._fields import build
        from dueline.v1.job_pb2 import RetryPolicy

        delay_ms = values.milliseconds("--retry-delay", self.retry_delay)
        return {
            "queue": self.queue,
            "priority": self.priority,
            "weight": self.weight,
            "timeout_ms": values.milliseconds("--timeout", self.timeout),
            "start_within_ms": values.milliseconds("--start-within", self.start_within),
            # Only what was given, so that the task decides the rest.
            "retry_policy": build(RetryPolicy, max_retries=self.retries, base_delay_ms=delay_ms),
            "rate_limits": rates.from_option(self.rate_limit),
            "tags": values.labels(self.tag, "--tag"),
            "tenant_id": self.tenant,
            "actor": _actor(self.actor),
            "region": self.region,
            "placement": values.labels(self.label),
        }


def _actor(given: str | None) -> Any:
    try:
        return json.loads(values.json_text("--actor", given) or "null")
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"is not valid JSON: {error}", param_hint="--actor") from None
