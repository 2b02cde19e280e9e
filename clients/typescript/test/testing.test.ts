import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ChildrenFailed, type Context, Snooze, StepFailed } from "../src/index.js";
import { callHandler, callRawHandler } from "../src/testing/index.js";
import { order, payroll, testExpense } from "./readme.js";
import { PACKAGE } from "./support.js";

test("the README's TypeScript is the code that these tests run", async () => {
  const read = (path: string) => readFileSync(join(PACKAGE, path), "utf8");
  const squeezed = (text = "") => text.replace(/\s+/g, " ").trim();
  const blocks = [...read("README.md").matchAll(/```ts\n(.*?)```/gs)];
  assert.equal(blocks.length, 6);
  for (const part of blocks.flatMap((block) => block[1]?.split("\n\n"))) {
    assert.ok(squeezed(read("test/readme.ts")).includes(squeezed(part)), part);
  }
  await testExpense();
  const { steps } = await callHandler(order, 120, { cancelAt: "cool off" });
  assert.deepEqual(
    steps.map(({ name }) => name),
    ["charge", "cool off", "charge"],
  );
  assert.deepEqual(
    (await callHandler(payroll)).steps.map(({ item }) => item),
    ["1", "2"],
  );
});

test("code outside a step runs again after each step and wait, and children are listed once", async () => {
  let events: string[] = [];
  const handler = async (ctx: Context) => {
    events.push("top");
    await ctx.enqueue("audit", { at: events.length });
    await ctx.enqueue("mail", {}, { key: 7 });
    await ctx.step("charge", () => events.push("charge")).catch(() => events.push("caught"));
    await Promise.all(["a", "b"].map((item) => ctx.step({ name: "pack", item }, () => item)));
    await ctx.wait("nap", 5_000);
  };
  const trial = await callHandler(handler);
  assert.deepEqual(events, ["top", "charge", "top", "top", "top"]);
  assert.deepEqual([trial.outcome, trial.waitedMs], ["succeeded", 5_000]);
  assert.deepEqual(
    trial.children.map(({ jobType, data }) => [jobType, data]),
    [
      ["audit", { at: 1 }],
      ["mail", {}],
    ],
  );
  events = [];
  await callHandler(handler, {}, { replay: false });
  assert.deepEqual(events, ["top", "charge", "top"]);
});

test("a step that throws ends the trial as it would a try, unless no retry is left", async () => {
  const error = new RangeError("no");
  const handler = (ctx: Context) =>
    ctx.step("ship", () => Promise.reject(error)).catch((thrown) => thrown instanceof StepFailed);
  const failed = await callHandler(handler);
  assert.deepEqual([failed.outcome, failed.error, failed.steps], ["failed", error, []]);
  assert.equal((await callHandler(handler, {}, { maxRetries: 0 })).result, true);
});

test("signals, children and dependencies have the results that the test gives", async () => {
  const children = [1, 2].map((data) => ({ jobType: "count", data }));
  const handler = async (ctx: Context) => [
    await ctx.waitForSignal("go", 1),
    await ctx.waitForSignal("go", 1),
    await ctx.waitForChildren("all", children),
    (await ctx.dependencies()).map(({ succeeded }) => succeeded),
  ];
  const given = {
    signals: [
      ["go", 1],
      ["go", 2],
    ] as const,
    dependencies: [5, new Error("no")],
  };
  const trial = await callHandler(
    handler,
    {},
    { ...given, childResults: ({ data }) => 10 * Number(data) },
  );
  assert.deepEqual([trial.result, trial.children.length], [[1, 2, [10, 20], [true, false]], 2]);
  const failed = await callHandler(
    handler,
    {},
    { ...given, childResults: { all: [1, new Error("no")] } },
  );
  assert.ok(failed.error instanceof ChildrenFailed);
  assert.match((await callHandler(handler, {}, given)).info, /childResults: has 0 for/);
});

test("a trial has the run's fields, and what the handler wrote", async () => {
  const trial = await callRawHandler(
    async (ctx) => {
      ctx.log(`${ctx.data} ${ctx.tenantId} ${ctx.attempts} ${ctx.checkpoint}`);
      ctx.progress(1, 2);
      await ctx.saveCheckpoint("new");
      throw new Snooze(50);
    },
    "text",
    { tenantId: 7, attempts: 2, checkpoint: "old" },
  );
  assert.deepEqual([trial.outcome, trial.delayMs, trial.log], ["released", 50, "text 7 2 old\n"]);
  assert.deepEqual([trial.progress?.total, trial.checkpoints.map(String)], [2, ["new"]]);
  assert.equal(
    (await callHandler((ctx) => ctx.sleep(60_000), {}, { cancelled: true })).outcome,
    "cancelled",
  );
  await assert.rejects(
    callHandler(() => 1, {}, { signal: {} } as object),
    /signal: .*no such option/,
  );
});

test("a handler that waits for ever comes back suspended", async () => {
  const trial = await callHandler((ctx) => ctx.wait(`nap ${Math.random()}`, 1));
  assert.equal(trial.outcome, "suspended");
});

test("waits get the events of their key in order, and then time out", async () => {
  const handler = async (ctx: Context) => [
    await ctx.waitForAny("first", { signals: ["stop"], events: [["paid", 7]], timeout: 1 }),
    await ctx.waitForEvent("paid", { key: "7", timeout: 1 }),
    await ctx.waitForEvent("paid", { key: 7, timeout: 500 }).catch(({ name }) => name),
  ];
  const events = [7, 8, 7].map((key, index) => ["paid", key, index] as const);
  const { result, waitedMs } = await callHandler(handler, undefined, { events });
  assert.deepEqual(result, [{ name: "paid", key: "7", data: 0 }, 2, "SignalTimeout"]);
  assert.equal(waitedMs, 500);
});
