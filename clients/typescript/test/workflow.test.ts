/** The conformance suite has what all SDKs share. These are the cases that only TypeScript has. */

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import {
  type Context,
  type Handler,
  type NewRun,
  PermanentFailure,
  type RunHandle,
} from "../src/index.js";
import { expense } from "./readme.js";
import { address, client } from "./shared-server.js";
import { outcomes, TestWorker } from "./support.js";

function start<Result>(
  t: TestContext,
  handler: Handler<number, Result>,
): Promise<RunHandle<Result>> {
  const worker = new TestWorker(t, { address });
  const jobType = worker.handle("flow", handler);
  worker.start();
  return client.enqueue(jobType, 120, { queue: worker.queue });
}

test("the README's workflow pays once it is approved", async (t) => {
  const run = await start(t, expense);
  await client.signal(run.id, "decision", true);
  assert.match(await run.result(), new RegExp(`^paid 120 as ${run.id.slice(0, 13)}`));
  await assert.rejects(client.signal(run.id, "decision"), { code: "FAILED_PRECONDITION" });
});

test("a step's rejection that the handler never reaches does not end the process", async (t) => {
  const run = await start(t, async ({ step }) => {
    const fail = (name: string) => step(name, () => Promise.reject(new PermanentFailure(name)));
    for (const each of [fail("a"), fail("b")]) await each;
  });
  await assert.rejects(run.result(), /failed: a/);
  assert.equal((await client.rpc.listSteps({ runId: run.id })).steps.length, 2);
});

test("a mistake fails its run for good, even if it is caught", async (t) => {
  const mistakes: Record<string, (ctx: Context) => Promise<unknown>> = {
    "takes a function": ({ step }) => step("called", Promise.resolve() as never),
    "takes its name first": ({ step }) => step((() => 1) as never, () => 1),
    "cannot be encoded": ({ step }) => step("map", (): unknown => new Map()),
    "the deadline: must be a number": ({ wait }) => wait("nap", "3d" as never),
    "must be a valid Date": ({ waitForSignal }) => waitForSignal("go", new Date(Number.NaN)),
  };
  for (const [fragment, mistake] of Object.entries(mistakes)) {
    const run = await start(t, (ctx) => mistake(ctx).catch(() => "caught"));
    await assert.rejects(run.result(), new RegExp(fragment));
    assert.deepEqual(outcomes(await run.wait()), ["FAILED_PERMANENTLY"]);
  }
});

test("steps and results are read from every page, and results have their types", async (t) => {
  const worker = new TestWorker(t, { address });
  // Twenty values of 250 KB take more than one page.
  const text = "x".repeat(250_000);
  const large = worker.handle("large", () => text);
  let ran = 0;
  const paged = worker.handle("paged", async (ctx) => {
    for (let count = 0; count < 20; count++)
      await ctx.step({ name: "fill", item: count }, () => ++ran && text);
    const children = Array.from({ length: 20 }, () => ({ jobType: large }));
    const results: string[] = await ctx.waitForChildren("all", children);
    return results.length;
  });
  worker.start();
  const run = await client.enqueue(paged, {}, { queue: worker.queue });
  assert.deepEqual([await run.result(), ran], [20, 20]);
});

test("a duplicate in an earlier batch stands for the existing run", async () => {
  const keyed = { jobType: "unhandled", uniqueKey: "first", queue: "linked" };
  const [existing] = (await client.enqueueMany([keyed])) as [RunHandle];
  const later = { ...keyed, uniqueKey: undefined, data: Buffer.alloc(2 ** 20) };
  const rest: NewRun[] = Array(17).fill({ ...later, after: [keyed, existing] });
  const last = (await client.enqueueMany([keyed, ...rest])).at(-1);
  const { dependencies } = await client.rpc.listDependencies({ runId: last?.id });
  assert.deepEqual(
    dependencies.map(({ runId }) => runId),
    [existing.id, existing.id],
  );
});

test("`after` takes only an array of ids, handles and earlier items", async () => {
  for (const after of ["id", [{ jobType: "not added" }], [null]] as never[]) {
    const refusal = { code: "INVALID_ARGUMENT", message: /^after/ };
    await assert.rejects(client.enqueue("unhandled", {}, { after }), refusal);
  }
});
