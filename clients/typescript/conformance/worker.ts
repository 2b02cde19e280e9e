/** The worker that tests/conformance/README.md describes. It uses only the public API. */

import { existsSync, writeSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import {
  Client,
  type Context,
  Failure,
  PermanentFailure,
  Snooze,
  stringifyJson,
  Worker,
} from "../src/index.js";
import { batch } from "./batch.js";
import { type Action, Flow } from "./workflow.js";

interface Echo {
  text: string;
  number: number | bigint;
}

interface Production {
  queue: string;
  job_type: string;
  hex: string;
  binary: boolean;
  tenant_id: string | null;
}

interface EditOrder {
  queue: string;
  number: number;
  key: string;
  wait_ms: number;
  max_wait_ms: number;
  start_within_ms: number;
}

interface BulkOrder {
  queue: string;
  count: number;
  size: number;
  batch: boolean;
}

const HOLD_MS = 60_000;

const { env } = process;
const tls = env.CONFORMANCE_CA ? { ca: env.CONFORMANCE_CA } : undefined;
const client = new Client({ tls });
const worker = new Worker({
  tls,
  workerId: env.CONFORMANCE_WORKER_ID,
  queues: [env.CONFORMANCE_QUEUE ?? "default"],
  capacity: Number(env.CONFORMANCE_CAPACITY),
  prefetch: env.CONFORMANCE_PREFETCH ? Number(env.CONFORMANCE_PREFETCH) : undefined,
  leaseMs: Number(env.CONFORMANCE_LEASE_MS),
  graceMs: Number(env.CONFORMANCE_GRACE_MS),
  keepaliveMs: env.CONFORMANCE_KEEPALIVE_MS ? Number(env.CONFORMANCE_KEEPALIVE_MS) : undefined,
  deployWindowMs: env.CONFORMANCE_DEPLOY_WINDOW_MS
    ? Number(env.CONFORMANCE_DEPLOY_WINDOW_MS)
    : undefined,
});

async function sleep(ctx: Context, ms: number): Promise<{ slept: number }> {
  writeSync(1, `started ${ctx.runId}\n`);
  try {
    await ctx.sleep(ms);
  } catch (error) {
    writeSync(1, `stopped ${ctx.runId} ${ctx.cancelReason}\n`);
    throw error;
  }
  return { slept: ms };
}

const echo = worker.handle("echo", (_ctx, { text, number }: Echo): Echo => ({ text, number }));

worker.handleRaw("inspect", (ctx) =>
  stringifyJson({
    hex: ctx.data.toString("hex"),
    binary: ctx.payload.body.case === "binaryData",
    tenant_id: ctx.tenantId?.toString() ?? null,
    actor: ctx.actor,
  }),
);

worker.handle("flaky", ({ attempts }, { failures }: { failures: number }) => {
  if (attempts < failures) throw new Failure("flaky failure");
  return { attempts };
});

worker.handle("permanent", (_ctx, { message }: { message: string }) => {
  throw new PermanentFailure(message);
});

worker.handle("crash", () => {
  throw new Error("boom");
});

worker.handle("sleep", (ctx, { ms }: { ms: number }) => sleep(ctx, ms));

worker.handle("charge", (ctx, { ms }: { ms: number }) => sleep(ctx, ms), {
  retryPolicy: { maxRetries: 0, maxRedeliveries: 0 },
  timeoutMs: 1_000,
});

worker.handle("stubborn", async ({ runId }, { path }: { path: string }) => {
  writeSync(1, `started ${runId}\n`);
  while (!existsSync(path)) await pause(20);
});

if (env.CONFORMANCE_BATCHES) worker.handleBatch("batch", batch, { size: 3, waitMs: 3_600_000 });

worker.handle("snooze", async (ctx, { ms }: { ms: number }) => {
  if (ctx.checkpoint.length) return { attempts: ctx.attempts };
  await ctx.saveCheckpoint("snoozed");
  throw new Snooze(ms);
});

worker.handle("checkpoint", async (ctx, { hex }: { hex: string }) => {
  if (ctx.checkpoint.length) return { hex: ctx.checkpoint.toString("hex") };
  await ctx.saveCheckpoint(Buffer.from(hex, "hex"));
  return sleep(ctx, HOLD_MS);
});

worker.handle("parent", async (ctx, { hold }: { hold: boolean }) => {
  const children = [
    await ctx.enqueue(echo, { text: "child", number: 1 }),
    await ctx.enqueue(echo, { text: "child", number: 2 }),
    await ctx.enqueue(echo, { text: "child", number: 3 }, { key: "clé" }),
  ];
  if (!hold || ctx.checkpoint.length) return { children: children.map(({ id }) => id) };
  await ctx.saveCheckpoint("held");
  return sleep(ctx, HOLD_MS);
});

worker.handle("produce", async (_ctx, { queue, job_type, hex, binary, tenant_id }: Production) => {
  const bytes = Buffer.from(hex, "hex");
  const tenantId = tenant_id === null ? undefined : BigInt(tenant_id);
  const run = await client.enqueue(job_type, binary ? bytes : bytes.toString(), {
    queue,
    tenantId,
  });
  return { id: run.id };
});

worker.handle("export", async (ctx, { rows, ms }: { rows: number; ms: number }) => {
  for (let row = 1; row <= rows; row++) {
    ctx.log(`row ${row} é`);
    ctx.progress(row, rows, `row ${row} é`);
  }
  try {
    return await sleep(ctx, ms);
  } finally {
    ctx.log("end");
  }
});

worker.handle("edit", async (_ctx, { queue, number, key, ...times }: EditOrder) => {
  const debounce = key ? { key, waitMs: times.wait_ms, maxWaitMs: times.max_wait_ms } : undefined;
  const options = { queue, debounce, startWithinMs: times.start_within_ms };
  const { id, duplicate } = await client.enqueue(echo, { text: "edit", number }, options);
  return { id, duplicate };
});

worker.handle("bulk", async (_ctx, { queue, count, size, batch }: BulkOrder) => {
  const data = Buffer.alloc(size);
  const runs = Array.from({ length: count }, () => ({ jobType: "inspect", data, queue }));
  const handles = batch
    ? await client.enqueueMany(runs)
    : await Promise.all(runs.map(() => client.enqueue("inspect", data, { queue })));
  return { count: new Set(handles.map(({ id }) => id)).size };
});

worker.handle("relay", async ({ signal }, { queue, ...data }: Echo & { queue: string }) => {
  const run = await client.enqueue(echo, data, { queue });
  return run.result({ signal });
});

worker.handle("workflow", (ctx, { actions }: { actions: Action[] }) =>
  new Flow(ctx, client, sleep).inTurn(actions),
);

try {
  await worker.run();
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
}
await client.close();
