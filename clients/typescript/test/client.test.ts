import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { context, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { Connection } from "../src/client/connection.js";
import {
  Client,
  JobState,
  type JobType,
  PartlyEnqueued,
  RunFailedError,
  Worker,
} from "../src/index.js";
import { address, client, server } from "./shared-server.js";
import { PACKAGE, TestWorker } from "./support.js";

const statusOf = async (runId: string) => (await client.rpc.getRun({ runId })).status;

test("the README's JavaScript is the example, which runs a job and exits", async () => {
  const example = join(PACKAGE, "examples/hello.mjs");
  const blocks = readFileSync(join(PACKAGE, "README.md"), "utf8").matchAll(/```js\n(.*?)```/gs);
  assert.deepEqual(
    Array.from(blocks, (block) => block[1]),
    [readFileSync(example, "utf8")],
  );
  const env = { ...process.env, DUELINE_ADDRESS: address };
  const output = await promisify(execFile)(process.execPath, [example], { env });
  assert.deepEqual({ ...output }, { stdout: "Hello, world!\n", stderr: "" });
});

test("options reach the server, with 64-bit integers exact", async () => {
  const data = { id: 2n ** 64n + 1n };
  const runAt = new Date("2100-01-01T00:00:00.123Z");
  const retryPolicy = { maxRetries: 0, baseDelayMs: 5_000 };
  const options = { tenantId: -(2n ** 63n), actor: data, priority: -3, runAt, retryPolicy };
  const status = await statusOf((await client.enqueue("t", data, options)).id);
  assert.match(status?.id ?? "", /^.{14}7/);
  assert.equal(status?.body.value, '{"id":18446744073709551617}');
  assert.equal(status.actorJson, status.body.value);
  assert.equal(status.tenantId, -(2n ** 63n));
  assert.equal(status.priority, -3);
  assert.equal(status.maxRetries, 0);
  assert.equal(status.backoffInitialInterval?.seconds, 5n);
  assert.equal(status.runAt?.nanos, 123_000_000);
});

test("concurrent enqueues share one call, and each fails alone", async (t) => {
  const calls = t.mock.method(Connection.prototype, "call");
  const uniqueKey = randomUUID();
  const [first, refused, unencodable, second] = await Promise.allSettled([
    client.enqueue("t", {}, { uniqueKey }),
    client.enqueue("t", {}, { weight: 70_000 }),
    client.enqueue("t", {}, { priority: 1.5 }),
    client.enqueue("t", {}, { uniqueKey }),
  ]);
  assert.equal(calls.mock.callCount(), 1);
  assert.ok(first.status === "fulfilled" && second.status === "fulfilled");
  assert.deepEqual([first.value.duplicate, second.value.duplicate], [false, true]);
  assert.equal(second.value.id, first.value.id);
  assert.ok(refused.status === "rejected" && unencodable.status === "rejected");
  assert.equal(refused.reason.code, "INVALID_ARGUMENT");
  assert.match(refused.reason.message, /weight/);
  assert.match(unencodable.reason.message, /priority/);
});

test("merged enqueues are split at the size of a request", async () => {
  const data = Buffer.alloc(1024 * 1024);
  const runs = await Promise.all(Array.from({ length: 17 }, () => client.enqueue("t", data)));
  assert.equal(new Set(runs.map(({ id }) => id)).size, 17);
});

test("enqueueMany is all or nothing", async () => {
  const run = { jobType: "t", queue: randomUUID() };
  await assert.rejects(client.enqueueMany([run, { ...run, weight: 70_000 }]), /runs\[1\].*weight/);
  await assert.rejects(client.enqueueMany([run, { ...run, delayMs: -1 }]), /runs\[1\].*delayMs/);
  const added = await client.enqueueMany([run, run]);
  const { runs } = await client.rpc.listRuns({ queue: run.queue });
  assert.deepEqual(runs.map(({ id }) => id).sort(), added.map(({ id }) => id).sort());
});

test("when a later batch is refused, the error has the runs that were stored", async () => {
  const run = { jobType: "t", queue: randomUUID(), data: Buffer.alloc(1024 * 1024) };
  const weights = [...Array(15).fill(1), 70_000];
  const runs = weights.map((weight) => ({ ...run, id: randomUUID(), weight }));
  const error = await client.enqueueMany(runs).catch((thrown) => thrown);
  assert.ok(error instanceof PartlyEnqueued);
  assert.match(error.message, /^runs\[15\].*weight.*the 15 runs before/);
  assert.deepEqual(
    error.stored.map(({ id }) => id),
    runs.slice(0, 15).map(({ id }) => id),
  );
  await Promise.all(runs.slice(0, 15).map(({ id }) => client.rpc.getRun({ runId: id })));
  await assert.rejects(client.rpc.getRun({ runId: runs[15]?.id }), { code: "NOT_FOUND" });
});

test("bad input is refused, naming the field", async () => {
  const circular: unknown[] = [];
  circular.push(circular);
  const refusals: [RegExp, () => unknown][] = [
    [/^data: .*NaN/, () => client.enqueue("t", { n: Number.NaN })],
    [/^data: .*Map/, () => client.enqueue("t", new Map())],
    [/^data: cannot be encoded/, () => client.enqueue("t", circular)],
    [/^data: .*surrogate/, () => client.enqueue("t", "\ud800")],
    [/^data: .*1 MiB/, () => client.enqueue("t", "é".repeat(600_000))],
    [/^tenantId: .*bigint/, () => client.enqueue("t", {}, { tenantId: 2 ** 53 })],
    [/^runAt: /, () => client.enqueue("t", {}, { runAt: new Date("soon") })],
    [/^delay: .*no such option/, () => client.enqueue("t", {}, { delay: 5 } as object)],
    [/^address: .*HOST:PORT/, () => new Client({ address: "http://127.0.0.1:7717" })],
    [/^token: /, () => new Client({ token: "a\nb" })],
    [/^tls.ca: .*ENOENT/, () => new Client({ tls: { ca: join(server.folder, "absent.pem") } })],
    [/^concurrency: .*no such option/, () => new Worker({ concurrency: 5 } as object)],
    [/^leaseMs: /, () => new Worker({ leaseMs: 30 })],
    [/^queues: /, () => new Worker({ queues: [] })],
    [/no handlers/, () => new Worker({ address }).run()],
  ];
  for (const [message, attempt] of refusals) {
    await assert.rejects(async () => attempt(), { code: "INVALID_ARGUMENT", message });
  }
});

test("a bulk change refuses a filter that is empty or misspelt", async () => {
  const jobType = randomUUID();
  const run = await client.enqueue(jobType, {}, { tenantId: 7 });
  const slips = { tenantId: [undefined, null, ""], queue: [""], state: [0], retrying: [false] };
  for (const change of [client.rpc.cancelRuns, client.rpc.retryRuns]) {
    for (const [name, values] of Object.entries(slips)) {
      const message = new RegExp(`^${name}: is .*would match every run`);
      for (const value of values)
        await assert.rejects(change({ jobType, [name]: value }), { message });
    }
    await assert.rejects(
      change({ jobType, tenant_id: 8n } as object),
      /tenant_id: .*no such field/,
    );
  }
  assert.equal((await client.rpc.cancelRuns({ jobType, tenantId: 0n })).count, 0n);
  assert.equal((await statusOf(run.id))?.state, JobState.PENDING);
  assert.equal((await client.rpc.cancelRuns({ jobType, due: true, dryRun: false })).count, 1n);
});

test("waiting ends on a timeout, a signal or a cancelled run", async () => {
  const run = await client.enqueue("t");
  const late = { code: "DEADLINE_EXCEEDED", message: /still pending/ };
  await assert.rejects(run.wait({ timeoutMs: 20 }), late);
  await assert.rejects(run.wait({ signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
  await client.rpc.cancelRun({ runId: run.id });
  await assert.rejects(
    run.result(),
    (error) => error instanceof RunFailedError && error.status.state === JobState.CANCELLED,
  );
});

test("closing finishes enqueues and ends waits", async () => {
  const closing = new Client({ address });
  const waiting = assert.rejects((await closing.enqueue("t")).wait(), /the client is closed/);
  const last = closing.enqueue("t");
  await closing.close();
  await waiting;
  assert.equal((await statusOf((await last).id))?.state, JobState.PENDING);
});

test("a job defined through rpc reaches a typed handler", async (t) => {
  const worker = new TestWorker(t, { address });
  const double: JobType<{ n: number }, number> = "double";
  worker.handle(double, (_ctx, { n }) => 2 * n, { sigHash: "v1" });
  worker.start();
  const job = { jobName: "j", scriptName: double, scriptSigHash: "v1", pool: worker.queue };
  await client.rpc.upsertJob({ job: { ...job, paramsJson: '{"n":21}' } });
  const runId = (await client.rpc.runNow({ jobName: "j" })).status?.id;
  const { status } = await client.rpc.getRun({ runId, waitMs: 60_000n });
  assert.equal(status?.runInfo[0]?.info, "42");
  await assert.rejects(client.rpc.getJob({ jobName: "absent" }), { code: "NOT_FOUND" });
  // @ts-expect-error The name carries the type of its data.
  await client.enqueue(double, { n: "21" });
});

test("one trace runs from the enqueue through a handler to its child", async (t) => {
  const exporter = new InMemorySpanExporter();
  const spanProcessors = [new SimpleSpanProcessor(exporter)];
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  t.after(() => trace.disable());
  const worker = new TestWorker(t, { address, capacity: 2 });
  worker.handle("child", () => Promise.reject(new Error("boom")));
  worker.handle("parent", async (ctx) => {
    await (await ctx.enqueue("child", {}, { retryPolicy: { maxRetries: 0 } })).wait();
  });
  worker.start();

  await trace.getTracer("test").startActiveSpan("request", async (span) => {
    await (await client.enqueue("parent", {}, { queue: worker.queue })).result();
    span.end();
  });

  const [child, parent, request] = exporter.getFinishedSpans();
  assert.ok(child && parent && request);
  assert.deepEqual([child.name, parent.name], ["process child", "process parent"]);
  assert.equal(child.spanContext().traceId, request.spanContext().traceId);
  assert.equal(parent.parentSpanContext?.spanId, request.spanContext().spanId);
  assert.equal(child.parentSpanContext?.spanId, parent.spanContext().spanId);
  assert.equal(parent.kind, SpanKind.CONSUMER);
  assert.equal(parent.attributes["messaging.destination.name"], worker.queue);
  assert.equal(parent.status.code, SpanStatusCode.UNSET);
  assert.equal(child.status.code, SpanStatusCode.ERROR);
  assert.equal(parent.attributes["messaging.operation.name"], "process");
  assert.equal(parent.attributes["error.type"], undefined);
  assert.equal(child.attributes["error.type"], "Error");
});
