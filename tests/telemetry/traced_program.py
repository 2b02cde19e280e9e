"""A service that uses OpenTelemetry. It enqueues runs, adds a job, and handles them."""

import asyncio
import json

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from dueline import AsyncClient, RetryPolicy, Worker

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")
worker = Worker(capacity=2)
ticked = asyncio.Queue()


@worker.handler
async def resize(ctx):
    tracer.start_span("decode").end()


@worker.handler
async def parse(ctx):
    json.loads("")


@worker.handler
async def report(ctx):
    ticked.put_nowait(ctx.run_id)


async def main():
    working = asyncio.create_task(worker.run_async())
    async with AsyncClient() as client:
        await client.upsert_job(report.job("nightly").cron("@every 1s"))
        with tracer.start_as_current_span("checkout"):
            handle = await client.enqueue("resize", {})
        await handle.wait()
        await (await client.enqueue("parse", {}, retry_policy=RetryPolicy(max_retries=0))).wait()
        await client.wait_for_run(await ticked.get())
    worker.stop()
    await working


asyncio.run(main())
