/** A handler that is replayed does what it would have done in one go, or fails naming the call. */

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { Latch } from "../src/async.js";
import { stepKey } from "../src/ids.js";
import { type Context, Outcome, PermanentFailure, Snooze, StepFailed } from "../src/index.js";
import { address, client } from "./shared-server.js";
import { lastInfo, outcomes, TestWorker, until } from "./support.js";

type Flow = (ctx: Context, tries: number) => unknown;

/** Runs a handler to the end of its run. The handler is told which try it is on, from 1. */
async function finish(t: TestContext, flow: Flow, maxRetries = 1) {
  const worker = new TestWorker(t, { address });
  let tries = 0;
  worker.handle("flow", (ctx) => flow(ctx, ++tries));
  worker.start();
  const retryPolicy = { maxRetries, baseDelayMs: 0 };
  return (await client.enqueue("flow", {}, { queue: worker.queue, retryPolicy })).wait();
}

async function succeed(t: TestContext, flow: Flow): Promise<string> {
  const status = await finish(t, flow);
  assert.equal(outcomes(status).at(-1), "SUCCEEDED", status.runInfo.at(-1)?.info);
  return status.id;
}

async function failForGood(t: TestContext, message: RegExp, flow: Flow): Promise<void> {
  const status = await finish(t, flow);
  assert.match(lastInfo(status)?.message ?? "", message);
  assert.equal(outcomes(status).at(-1), "FAILED_PERMANENTLY");
}

function replayOnce(tries: number): void {
  if (tries === 1) throw new Snooze(0);
}

async function childrenOf(parentRunId: string): Promise<string[]> {
  const { runs } = await client.rpc.listRuns({ parentRunId });
  const statuses = await Promise.all(runs.map(({ id }) => client.rpc.getRun({ runId: id })));
  return statuses.map(({ status }) => `${status?.jobType} ${status?.body.value}`).sort();
}

test("with items, a list that shrinks and changes order pays each user once, with its own key", async (t) => {
  const paid = new Map<string, string>();
  const keys = new Set<string>();
  const users = ["a", "b", "c".repeat(201), "", "e\n"];
  await succeed(t, async (ctx, tries) => {
    const unpaid = users.filter((user) => !paid.has(user) || user === "b");
    for (const user of tries === 1 ? unpaid : unpaid.reverse()) {
      const receipt = await ctx.step({ name: "pay", item: user }, ({ key }) => {
        keys.add(key);
        if (tries === 1 && user === users[2]) throw new Error("down");
        assert.ok(!paid.has(user));
        paid.set(user, key);
        return user;
      });
      assert.equal(receipt, user);
    }
  });
  assert.deepEqual([paid.size, keys.size], [5, 5]);
});

test("calls that could be mixed up fail the run before the second one runs", async (t) => {
  const item = { name: "pay", item: 1 };
  const pairs = [
    ["pay", "pay", /"pay" is repeated with no item.*item: user.id/],
    [item, { ...item, item: "1" }, /item "1"\) is called twice/],
    ["pay", item, /both with and without an item/],
    [item, { ...item, item: undefined as never }, /item of "pay" must be text or an integer/],
  ] as const;
  for (const [first, second, message] of pairs) {
    let ran = 0;
    await failForGood(t, message, async (ctx) => {
      for (const name of [first, second]) await ctx.step(name, () => ++ran).catch(() => {});
    });
    assert.equal(ran, 1);
  }
});

test("a step that gains an item while its run sleeps is not run again", async (t) => {
  const ran: number[] = [];
  await succeed(t, async (ctx, tries) => {
    if (tries === 1) await ctx.step("pay", () => ran.push(1));
    replayOnce(tries);
    for (const item of [1, 2]) await ctx.step({ name: "pay", item }, () => ran.push(item));
  });
  assert.deepEqual(ran, [1, 2]);
});

test("a run that version 0.1 began goes on with its order, keys and values", async (t) => {
  for (const hasItems of [false, true]) {
    const worker = new TestWorker(t, { address });
    const run = await client.enqueue("flow", {}, { queue: worker.queue });
    const { runs } = await client.rpc.reserveRun({
      worker: { workerId: "old", queues: [worker.queue] },
    });
    const lease = { runId: run.id, leaseToken: runs[0]?.leaseToken };
    for (const number of [1, 2]) {
      const valueJson = `"old ${number}"`;
      await client.rpc.storeStep({
        ...lease,
        name: "pay",
        number,
        outcome: Outcome.SUCCEEDED,
        valueJson,
      });
    }
    await client.rpc.reportResult({ results: [{ ...lease, outcome: Outcome.RELEASED }] });
    worker.handle("flow", async (ctx) => {
      // Otherwise only the database's upgrade marks a run.
      Object.assign(ctx.payload, { isLegacy: true });
      const values: unknown[] = [];
      for (const item of "abc")
        values.push(await ctx.step(hasItems ? { name: "pay", item } : "pay", ({ key }) => key));
      return [...values, await ctx.step("when", (): unknown => new Date(0))];
    });
    worker.start();
    const key = stepKey(run.id, { name: "pay", item: "", number: 3 });
    assert.deepEqual(await run.result(), ["old 1", "old 2", key, "1970-01-01T00:00:00.000Z"]);
  }
});

test("a run that version 0.1 began may repeat a name, though it had stored no step", async (t) => {
  await succeed(t, async (ctx) => {
    Object.assign(ctx.payload, { isLegacy: true });
    for (const value of [1, 2]) assert.equal(await ctx.step("pay", () => value), value);
  });
});

test("a race has the same winner on every try, even against a timer", async (t) => {
  const rivals = [
    (ctx: Context) => ctx.step("fast", () => "fast"),
    (ctx: Context) => ctx.enqueue("mail").then(() => ctx.step("fast", () => "fast")),
    () => pause(20, "fast"),
  ];
  for (const rival of rivals) {
    const winners: string[] = [];
    await succeed(t, async (ctx, tries) => {
      const booked = new Latch();
      const slow = ctx.step("slow", () => booked.opened.then(() => "slow"));
      const winner = await Promise.race([slow, rival(ctx)]);
      winners.push(winner);
      await ctx.step(`book ${winner}`, () => booked.open());
      await slow;
      replayOnce(tries);
    });
    assert.deepEqual(winners, ["fast", "fast"]);
  }
});

test("a stored failure says what was thrown, in the same way on every try", async (t) => {
  class Declined extends RangeError {
    code = "E_CARD";
  }
  const seen: unknown[] = [];
  const flow: Flow = async (ctx, tries) => {
    const error = await ctx
      .step("charge", () => Promise.reject(new Declined("no")))
      .catch((e) => e);
    assert.ok(error instanceof StepFailed);
    const classes = [Declined, RangeError, TypeError].map((each) => error.threw(each));
    seen.push([classes, error.details.code, error.cause]);
    replayOnce(tries);
  };
  await finish(t, flow, 0);
  assert.deepEqual(seen, Array(2).fill([[true, true, false], "E_CARD", undefined]));
});

test("a retry of the run repeats a step that failed beside a slower one", async (t) => {
  const ran: string[] = [];
  const { id: runId } = await finish(t, (ctx, tries) => {
    const failed = new Latch();
    const fail = () => ran.push("a") > 2 || Promise.reject(new PermanentFailure(`try ${tries}`));
    return Promise.all([
      ctx.step("a", fail).finally(failed.open),
      ctx.step("b", () => failed.opened.then(() => ran.push("b"))),
    ]);
  });
  await client.rpc.retryRun({ runId });
  const { status } = await client.rpc.getRun({ runId, waitMs: 60_000n });
  assert.deepEqual(outcomes(status), ["FAILED_PERMANENTLY", "SUCCEEDED"]);
  assert.deepEqual(ran, ["a", "b", "a"]);
});

test("a step that no later try calls earns no fresh retries", async (t) => {
  const status = await finish(t, async (ctx, tries) => {
    await ctx.step(`random ${tries}`, () => 1);
    if (tries < 9) throw new Error("again");
  });
  assert.deepEqual(outcomes(status), ["FAILED", "FAILED"]);
});

test("each child is added once, after a checkpoint, a reordering or a skipped step", async (t) => {
  const resumed = await succeed(t, async (ctx, tries) => {
    for (let next = Number(ctx.checkpoint.toString()); next < 4; next++) {
      await ctx.enqueue("row", next);
      await ctx.saveCheckpoint(String(next + 1));
      if (next === 1) replayOnce(tries);
    }
  });
  assert.deepEqual(await childrenOf(resumed), ["row 0", "row 1", "row 2", "row 3"]);

  const deployed = await succeed(t, async (ctx, tries) => {
    await ctx.step("fan", () =>
      Promise.all([1, 1].map((n) => ctx.enqueue("row", n))).then(() => {}),
    );
    if (tries > 1) await ctx.enqueue("audit");
    await ctx.enqueue("welcome");
    await ctx.enqueue("row", 1);
    replayOnce(tries);
  });
  assert.deepEqual(await childrenOf(deployed), [
    "audit {}",
    "row 1",
    "row 1",
    "row 1",
    "welcome {}",
  ]);
});

test("children's results follow this try's order, and a loop that changes needs items", async (t) => {
  const worker = new TestWorker(t, { address });
  const jobType = worker.handle("echo", (_ctx, n: number) => n);
  worker.start();
  const echoes = (...list: number[]) =>
    list.map((data) => ({ jobType, data, queue: worker.queue }));
  await succeed(t, async (ctx, tries) => {
    const list = tries === 1 ? [1, 2, 2, 3] : [2, 3, 1, 2];
    assert.deepEqual(await ctx.waitForChildren("all", echoes(...list)), list);
  });
  await failForGood(t, /"each" is repeated.*an item/, async (ctx, tries) => {
    for (const n of tries === 1 ? [1, 2] : [2, 1]) await ctx.waitForChildren("each", echoes(n));
  });
});

test("a forgotten await fails the run, naming the call, and no later step or child follows a wait", async (t) => {
  let paid = 0;
  const slips: [RegExp, Flow][] = [
    [/^ctx.step "a" was not awaited/, (ctx) => void ctx.step("a", () => 1)],
    [/^ctx.wait "nap" was not awaited/, (ctx) => void ctx.wait("nap", 60_000)],
    [/^ctx.enqueue "mail" was not awaited/, (ctx) => void ctx.enqueue("mail")],
    [/^ctx.enqueue "mail" was not/, (ctx) => ctx.step("a", () => void ctx.enqueue("mail"))],
    [
      /^ctx.step "a" .* was not awaited/,
      (ctx) => void [1, 2].map(async (item) => await ctx.step({ name: "a", item }, () => ++paid)),
    ],
    [
      /^ctx.waitForSignal "ok" was not awaited before ctx.step "pay"/,
      (ctx) => Boolean(ctx.waitForSignal("ok", 60_000)) && ctx.step("pay", () => ++paid),
    ],
    [
      /^ctx.waitForSignal "ok" was not awaited before ctx.enqueue "pay"/,
      (ctx) => Boolean(ctx.waitForSignal("ok", 60_000)) && ctx.enqueue("pay").then(() => ++paid),
    ],
    [
      /^ctx.waitForSignal "ok" was not awaited/,
      (ctx) => Boolean(ctx.waitForSignal("ok", 60_000)) && Promise.reject(new Error("down")),
    ],
  ];
  for (const [message, flow] of slips) await failForGood(t, message, flow);
  assert.equal(paid, 0);
});

test("calls may be awaited later, together or in a race", async (t) => {
  await succeed(t, async (ctx) => {
    const early = ctx.step("early", () => 1);
    await Promise.all([ctx.wait("nap", 1), ctx.step("beside", () => 2), ctx.enqueue("mail")]);
    await early;
    return Promise.race([ctx.step("slow", () => pause(50)), ctx.step("fast", () => 3)]);
  });
});

test("a step gives back an equal value, or names the part that would not survive", async (t) => {
  let seed = 7;
  const pick = <T>(...choices: T[]): T => {
    seed = (seed * 48_271) % 2_147_483_647;
    return choices[seed % choices.length] as T;
  };
  const leaves = [new Date(1e12 + 1), 5n, -(2n ** 70n), 2 ** 60, 0.1, undefined, null, "é\0", true];
  const valueAt = (depth: number): unknown =>
    pick<() => unknown>(
      () => pick(...leaves),
      () => (depth ? [valueAt(depth - 1), valueAt(depth - 1)] : []),
      () =>
        depth ? { [pick("a", "__proto__", "0")]: valueAt(depth - 1), b: valueAt(depth - 1) } : {},
    )();
  const values = [...leaves, Array.from({ length: 200 }, () => valueAt(4))];
  await succeed(t, async (ctx, tries) => {
    for (const [item, value] of values.entries()) {
      assert.deepEqual(await ctx.step({ name: "value", item }, () => value), value);
    }
    replayOnce(tries);
  });
  await failForGood(t, /step "fetch" .*link is an instance of URL/, (ctx) =>
    // @ts-expect-error The compiler refuses it too.
    ctx.step("fetch", async () => ({ link: new URL("https://example.com") })),
  );
});

test("a parent that blocks on a child which cannot start is told what to use", async (t) => {
  const worker = new TestWorker(t, { address });
  worker.handle("child", () => {});
  worker.handle("parent", async (ctx) => {
    const child = await ctx.enqueue("child");
    const real = setTimeout;
    const timers = t.mock.method(globalThis, "setTimeout", (callback: () => void, ms: number) =>
      real(callback, ms === 5_000 ? 0 : ms),
    );
    const waiting = child.wait({ signal: ctx.signal });
    timers.mock.restore();
    await waiting;
  });
  worker.start();
  const run = await client.enqueue("parent", {}, { queue: worker.queue });
  await until(() => worker.warnings.length);
  assert.match(worker.warnings[0] ?? "", new RegExp(`${run.id} of "parent".*waitForChildren`));
  await client.rpc.cancelRun({ runId: run.id });
});
