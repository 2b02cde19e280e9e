"""What a worker that runs programs or posts logs of a run that succeeded."""

import logging
import time

from dueline import AsyncContext
from dueline._command import words


def log_success(log: logging.Logger, ctx: AsyncContext, began: float) -> None:
    """`began` is a reading of `time.monotonic`."""
    took = words.age(max(round((time.monotonic() - began) * 1_000), 1))
    log.info("Run %s of %r succeeded in %s", ctx.run_id, ctx.job_type, took)
