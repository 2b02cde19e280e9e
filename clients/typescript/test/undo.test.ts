import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { type Context, PermanentFailure } from "../src/index.js";
import { callHandler } from "../src/testing/index.js";
import { address, client } from "./shared-server.js";
import { TestWorker } from "./support.js";

function refuse(): never {
  throw new PermanentFailure("boom");
}

test("a trial undoes its steps last first", async () => {
  for (const [cancelAt, failing, outcome, expected] of [
    [undefined, "", "succeeded", []],
    ["reserve", "", "cancelled", ["reserve"]],
    ["nap", "", "cancelled", ["charge", "reserve"]],
    [undefined, "charge", "failed_permanently", ["reserve"]],
    ["nap", "undo reserve", "failed_permanently", ["charge"]],
  ] as const) {
    const undone: string[] = [];
    const undo = (name: string) => (failing === `undo ${name}` ? refuse() : undone.push(name));
    const flow = async (ctx: Context) => {
      for (const name of ["reserve", "charge"])
        await ctx.step(name, () => (failing === name ? refuse() : name), { undo });
      await ctx.wait("nap", 1_000);
    };
    const trial = await callHandler(flow, {}, { cancelAt });
    assert.deepEqual([trial.outcome, undone], [outcome, expected]);
  }
});

test("options in the wrong place, or of the wrong kind, fail the run before the step runs", async () => {
  for (const [name, options, message] of [
    [{ name: "a", item: 1, undo() {} }, {}, /third argument/],
    ["a", { undo: 1 }, /undo: must be a function/],
    ["a", { timeout: 1 }, /timeout: there is no such option/],
  ] as const) {
    const trial = await callHandler((ctx) => ctx.step(name as never, () => 1, options as never));
    assert.deepEqual([trial.outcome, trial.steps], ["failed_permanently", []]);
    assert.match(trial.info, message);
  }
});

test("a slow branch is undone with its value's types, though another's failure ends the handler", async (t) => {
  const worker = new TestWorker(t, { address });
  const undone: unknown[] = [];
  worker.handle("flow", async (ctx) => {
    let booking: Promise<unknown> | undefined;
    const book = () => ctx.step("book", () => new Date(5), { undo: (at) => undone.push(at) });
    if (!ctx.payload.undoing) booking = book();
    await Promise.all([
      booking ?? pause(50).then(book),
      ctx.step("pay", () => (booking as Promise<unknown>).then(refuse)),
    ]);
  });
  worker.start();
  await (await client.enqueue("flow", {}, { queue: worker.queue })).wait();
  assert.deepEqual(undone, [new Date(5)]);
});

test("a repeat runs again only from the given call", async (t) => {
  const worker = new TestWorker(t, { address });
  const paid: number[] = [];
  worker.handle("flow", async (ctx) => {
    for (const item of [1, 2]) await ctx.step({ name: "pay", item }, () => paid.push(item));
  });
  worker.start();
  const { id } = await (await client.enqueue("flow", {}, { queue: worker.queue })).wait();
  const repeat = await client.repeatRun(id, { fromStep: { name: "pay", item: 2 } });
  assert.deepEqual([(await repeat.wait()).repeatOf, paid], [id, [1, 2, 2]]);
});
