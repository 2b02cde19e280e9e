"""The options that a job and an enqueued run have in common."""

from typing import Annotated

from dueline_cli.options import option

Queue = Annotated[str | None, option("queue", "The queue.  [default: default]", "NAME")]
Priority = Annotated[int | None, option("priority", "Higher goes first.", "N")]
Weight = Annotated[int | None, option("weight", "How much worker capacity a run takes.", "N")]
Timeout = Annotated[
    str | None,
    option("timeout", "The limit on one try; 0 for none.  [default: the task's]", "SPAN"),
]
Retries = Annotated[
    int | None,
    option("retries", "Tries after the first.  [default: the task's, or 3; a job 0]", "N"),
]
RetryDelay = Annotated[
    str | None, option("retry-delay", "Before the first retry; it doubles.  [default: 20s]", "SPAN")
]
Tenant = Annotated[int | None, option("tenant", "The tenant that it belongs to.", "N")]
Actor = Annotated[str | None, option("actor", "Who is acting, for the handler.", "JSON")]
Region = Annotated[str | None, option("region", "Only workers of this region take it.", "NAME")]
Labels = Annotated[
    list[str] | None, option("label", "Only workers with it take it; repeatable.", "KEY=VALUE")
]
StartWithin = Annotated[
    str | None,
    option("start-within", "Cancel a run not started this long after it is due.", "SPAN"),
]
Tags = Annotated[
    list[str] | None, option("tag", "A tag to find its runs by; repeatable.", "NAME=VALUE")
]
WithTags = Annotated[
    list[str] | None, option("tag", "Only runs with this tag; repeatable.", "NAME=VALUE")
]
RateLimits = Annotated[
    list[str] | None,
    option(
        "rate-limit", "A key's rate, as api=100/m or api=9/s,cost=2,shared; repeatable.", "RATE"
    ),
]
