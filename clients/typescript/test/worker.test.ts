import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { Latch } from "../src/async.js";
import {
  Cancelled,
  type Context,
  DataMismatch,
  Failure,
  type Handler,
  JobState,
  PermanentFailure,
  type RunOptions,
  Snooze,
} from "../src/index.js";
import { address, client } from "./shared-server.js";
import { lastInfo, outcomes, TcpProxy, TestWorker, until } from "./support.js";

const NO_RETRY = { retryPolicy: { maxRetries: 0 } };
const QUICK_RETRY = { retryPolicy: { maxRetries: 1, baseDelayMs: 0 } };

function runOnce(
  t: TestContext,
  handler: Handler<unknown, unknown>,
  options: RunOptions = NO_RETRY,
  data?: unknown,
) {
  const worker = new TestWorker(t, { address, deployWindowMs: 0 });
  worker.handle("t", handler);
  worker.start();
  return client.enqueue("t", data, { ...options, queue: worker.queue });
}

const throwing = (thrown: unknown) => () => {
  throw thrown;
};

test("keys reach the server, and a handler pauses one", async (t) => {
  const run = await runOnce(t, throwing(new Snooze(3_600_000, { pauseKey: true })), {
    concurrencyKey: "endpoint",
    ordered: true,
    rateLimits: [{ key: "api", limit: 5, perMs: 1_000 }],
    tags: { order: 42 },
  });
  await until(async () => (await client.rpc.listPauses({})).pauses.length);
  const [found] = (await client.rpc.listRuns({ tags: { order: "42" } })).runs;
  assert.deepEqual([found?.id, found?.ordered, found?.rateLimits[0]?.limit], [run.id, true, 5n]);
});

test("JSON crosses unchanged, with large integers as bigints", async (t) => {
  const text = '[9007199254740993,-9223372036854775808,7,0.1,"1n","😀\\u0000",{"__proto__":1}]';
  let seen: unknown[] = [];
  const echo = (_ctx: Context, data: unknown) => {
    seen = data as unknown[];
    return data;
  };
  const run = await runOnce(t, echo, NO_RETRY, text);
  assert.equal((await run.wait()).runInfo[0]?.info, text);
  assert.deepEqual(seen.slice(0, 4), [9007199254740993n, -9223372036854775808n, 7, 0.1]);
  assert.deepEqual(await run.result(), seen);
});

test("a raw handler takes any type, and gets text and bytes as they were sent", async (t) => {
  const worker = new TestWorker(t, { address });
  worker.handleRaw(null, (ctx) => `\ufeff${ctx.jobType} ${ctx.data.toString("hex")}`);
  worker.start();
  const infoOf = async (jobType: string, data: unknown) =>
    (await (await client.enqueue(jobType, data, { queue: worker.queue })).wait()).runInfo[0]?.info;
  assert.equal(await infoOf("text", "\ufeffa"), "\ufefftext efbbbf61");
  assert.equal(await infoOf("bytes", Uint8Array.of(1, 0, 255).subarray(1)), "\ufeffbytes 00ff");
});

test("whatever is thrown fails only its try, with JSON info within the limit", async (t) => {
  const cases: [unknown, string, RegExp][] = [
    [new TypeError("boom"), "FAILED", /^TypeError: boom$/],
    [undefined, "FAILED", /^undefined$/],
    [Object.create(null), "FAILED", /null prototype/],
    [new Error(`start${"😀".repeat(50_000)}end`), "FAILED", /^Error: start.*\[\.\.\.\].*end$/],
    [new Failure("many", { info: { ids: Array(9_000).fill(1) } }), "FAILED", /^many$/],
    [new PermanentFailure("no", { info: { n: Number.NaN } }), "FAILED_PERMANENTLY", /^no .*NaN/],
  ];
  const worker = new TestWorker(t, { address });
  worker.handle("t", (_ctx, index: number) => throwing(cases[index]?.[0])());
  worker.start();
  for (const [index, [, outcome, message]] of cases.entries()) {
    const run = await client.enqueue("t", index, { ...NO_RETRY, queue: worker.queue });
    const status = await run.wait();
    assert.deepEqual(outcomes(status), [outcome]);
    assert.match(lastInfo(status).message ?? "", message);
  }
  assert.equal(worker.warnings.length, cases.length);
});

test("data that a handler refuses is snoozed in the deploy window, and then fails", async (t) => {
  const worker = new TestWorker(t, { address, deployWindowMs: 1_500 });
  worker.handle("t", throwing(new DataMismatch("no such field: colour")));
  worker.start();
  const status = await (await client.enqueue("t", {}, { ...NO_RETRY, queue: worker.queue })).wait();
  assert.deepEqual(new Set(outcomes(status).slice(0, -1)), new Set(["RELEASED"]));
  assert.equal(outcomes(status).at(-1), "FAILED");
  assert.equal(lastInfo(status).message, "no such field: colour");
});

test("data that is not JSON fails the try, and an unstorable result fails the run", async (t) => {
  const unread = await (await runOnce(t, () => 1, NO_RETRY, "{oops")).wait();
  assert.match(lastInfo(unread).message ?? "", /data is not JSON/);
  for (const value of ["x".repeat(300_000), Number.POSITIVE_INFINITY]) {
    const status = await (await runOnce(t, () => value, QUICK_RETRY)).wait();
    assert.deepEqual(outcomes(status), ["FAILED_PERMANENTLY"]);
    assert.match(lastInfo(status).message ?? "", /the handler's result/);
  }
});

test("a snooze costs nothing, and a checkpoint and children outlast the try", async (t) => {
  const seen: string[] = [];
  const children = new Set<string>();
  const handler = async (ctx: Context) => {
    seen.push(`${ctx.attempts}:${ctx.checkpoint}`);
    const added = [await ctx.enqueue("child"), await ctx.enqueue("child", {}, { key: "1" })];
    for (const { id } of added) children.add(id);
    await Promise.all([ctx.saveCheckpoint("early"), ctx.saveCheckpoint(`try ${seen.length}`)]);
    if (seen.length === 1) throw new Snooze(-5);
    if (seen.length === 2) throw new Failure("again", { retryInMs: 0 });
  };
  const run = await runOnce(t, handler, { retryPolicy: { maxRetries: 1, baseDelayMs: 3_600_000 } });
  assert.deepEqual(outcomes(await run.wait()), ["RELEASED", "FAILED", "SUCCEEDED"]);
  assert.deepEqual(seen, ["0:", "0:try 1", "1:try 2"]);
  const { runs } = await client.rpc.listRuns({ parentRunId: run.id });
  assert.equal(runs.length, 2);
  assert.deepEqual(new Set(runs.map(({ id }) => id)), children);
});

test("a cancel aborts the signal, and a checkpoint can still be saved", async (t) => {
  const started = new Latch();
  let reason: unknown;
  const run = await runOnce(t, async (ctx) => {
    started.open();
    await ctx.sleep(60_000).catch(() => ctx.saveCheckpoint("so far"));
    reason = ctx.signal.reason;
    throw new Error("interrupted");
  });
  await started.opened;
  await client.rpc.cancelRun({ runId: run.id });
  assert.deepEqual(outcomes(await run.wait()), ["CANCELLED"]);
  assert.deepEqual(reason, new Cancelled("cancelled"));
});

test("a timeout frees the slot of a handler that goes on", async (t) => {
  const release = new Latch();
  const worker = new TestWorker(t, { address });
  const { queue } = worker;
  let stuck: Context | undefined;
  worker.handle("stuck", (ctx) => {
    stuck = ctx;
    return release.opened;
  });
  worker.handle("next", () => "ran");
  worker.start();
  const run = await client.enqueue("stuck", {}, { ...NO_RETRY, queue, timeoutMs: 100 });
  assert.equal(await (await client.enqueue("next", {}, { queue })).result(), "ran");
  assert.deepEqual(outcomes(await run.wait()), ["TIMED_OUT"]);
  await until(() => stuck?.cancelReason === "timed_out");
  await assert.rejects(async () => stuck?.saveCheckpoint("late"), Cancelled);
  release.open();
});

test("a run that names no policy gets its handler's, and a timeout of 0 is none", async (t) => {
  const worker = new TestWorker(t, { address });
  const policy = { retryPolicy: { maxRetries: 0 }, timeoutMs: 600_000 };
  worker.handle("t", ({ payload }) => [payload.maxRetries, Number(payload.timeoutMs)], policy);
  worker.start();
  const policyWith = async (options: RunOptions) =>
    (await client.enqueue("t", {}, { ...options, queue: worker.queue })).result();
  assert.deepEqual(await policyWith({}), [0, 600_000]);
  assert.deepEqual(await policyWith({ ...QUICK_RETRY, timeoutMs: 0 }), [1, 0]);
});

test("heartbeats move the end of a lease", async (t) => {
  const worker = new TestWorker(t, { address, leaseMs: 2_000 });
  worker.handle("t", async ({ runId, payload }) => {
    const first = payload.expiresAt?.nanos;
    await until(
      async () => (await client.rpc.getRun({ runId })).status?.expiresAt?.nanos !== first,
    );
  });
  worker.start();
  const run = await client.enqueue("t", {}, { queue: worker.queue });
  assert.deepEqual(outcomes(await run.wait()), ["SUCCEEDED"]);
});

test("a worker fills its capacity, and large results are split over messages", async (t) => {
  const capacity = 70;
  const full = new Latch();
  const worker = new TestWorker(t, { address, capacity });
  let running = 0;
  let peak = 0;
  worker.handle("t", async () => {
    peak = Math.max(peak, ++running);
    if (running === capacity) full.open();
    await full.opened;
    running--;
    return "x".repeat(250_000);
  });
  worker.start();
  const runs = await client.enqueueMany(Array(80).fill({ jobType: "t", queue: worker.queue }));
  for (const run of runs) assert.deepEqual(outcomes(await run.wait()), ["SUCCEEDED"]);
  assert.equal(peak, capacity);
  assert.deepEqual(worker.warnings, []);
});

test("a drain finishes short runs, hands long ones back and takes nothing new", async (t) => {
  const finish = new Latch();
  const worker = new TestWorker(t, { address, capacity: 2, graceMs: 100 });
  const started: Context[] = [];
  worker.handle("t", (ctx, { long }: { long: boolean }) => {
    started.push(ctx);
    return long ? ctx.sleep(60_000) : finish.opened;
  });
  const working = worker.start();
  const add = (long: boolean) => client.enqueue("t", { long }, { queue: worker.queue });
  const [short, long] = [await add(false), await add(true), await add(false)];
  await until(() => started.length === 2);
  worker.stop();
  finish.open();
  await working;
  assert.deepEqual(outcomes(await short.wait()), ["SUCCEEDED"]);
  const { status } = await client.rpc.getRun({ runId: long.id });
  assert.deepEqual([status?.state, status?.currentTry], [JobState.PENDING, 0]);
  assert.deepEqual(outcomes(status), ["RELEASED"]);
  assert.deepEqual(
    started.map((ctx) => ctx.cancelReason),
    [undefined, "shutdown"],
  );
});

test("a drain keeps a finished result for the rest of the grace", async (t) => {
  const proxy = await new TcpProxy().start(t, address);
  const worker = new TestWorker(t, { address: proxy.address, graceMs: 600_000 });
  const cut = new Latch();
  worker.handle("t", () => {
    proxy.refuse();
    proxy.reset();
    cut.open();
  });
  const working = worker.start();
  const run = await client.enqueue("t", {}, { queue: worker.queue });
  await cut.opened;
  // Timers run ten times as fast, so that a second's outage outlasts the 5 s of the flush.
  const real = setTimeout;
  const hasty = (callback: () => void, ms: number) => real(callback, ms / 10);
  const timers = t.mock.method(globalThis, "setTimeout", hasty);
  worker.stop();
  await new Promise((resolve) => real(resolve, 1_000));
  timers.mock.restore();
  proxy.accept();
  await working;
  const { status } = await client.rpc.getRun({ runId: run.id });
  assert.deepEqual(outcomes(status), ["SUCCEEDED"]);
});

test("a worker is ready only while it is connected and not draining", async (t) => {
  const proxy = await new TcpProxy().start(t, address);
  const worker = new TestWorker(t, { address: proxy.address });
  worker.handle("t", () => null);
  worker.start();
  assert.equal(worker.isReady, false);
  await until(() => worker.isReady);
  proxy.refuse();
  proxy.reset();
  await until(() => !worker.isReady);
  proxy.accept();
  await until(() => worker.isReady);
  worker.stop();
  assert.equal(worker.isReady, false);
});
