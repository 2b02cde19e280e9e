/** The README's TypeScript, which a test compares with this file. */

import assert from "node:assert/strict";
import {
  type Client,
  type Context,
  type JobType,
  PermanentFailure,
  SignalTimeout,
  Worker,
} from "dueline";
import { callHandler } from "dueline/testing";

export async function expense(ctx: Context, amount: number): Promise<string> {
  try {
    if (!(await ctx.waitForSignal<boolean>("decision", 7 * 86_400_000))) return "refused";
  } catch (error) {
    if (error instanceof SignalTimeout) return "expired";
    throw error;
  }
  return ctx.step("pay", ({ key }) => pay(amount, key));
}

export function handleMeasure(worker: Worker): JobType<{ text: string }, number> {
  return worker.handleBatch(
    "measure",
    (_ctx, pages: { text: string }[]) =>
      pages.map(({ text }) => text.length || new PermanentFailure("it is empty")),
    { size: 64, waitMs: 200 },
  );
}

export async function payroll(ctx: Context): Promise<void> {
  for (const user of await unpaid()) {
    await ctx.step({ name: "pay", item: user.id }, ({ key }) => pay(user.owed, key));
  }
}

export async function order(ctx: Context, amount: number): Promise<void> {
  await ctx.step("charge", ({ key }) => pay(amount, key), { undo: refund, timeoutMs: 60_000 });
  await ctx.wait("cool off", 3_600_000);
}

export async function testExpense(): Promise<void> {
  const approved = await callHandler(expense, 120, { signals: { decision: true } });
  assert.equal(approved.steps.at(-1)?.name, "pay");

  const ignored = await callHandler(expense, 120);
  assert.deepEqual([ignored.result, ignored.waitedMs], ["expired", 7 * 86_400_000]);
}

export async function testOnTheTestClock(address: string, client: Client): Promise<void> {
  const worker = new Worker({ address });
  const expenses = worker.handle("expense", expense);
  const working = worker.run({ handleSignals: false });
  try {
    const run = await client.enqueue(expenses, 120);
    await client.rpc.advanceClock({ byMs: 7n * 86_400_000n, minWorkers: 1 });
    assert.equal(await run.result(), "expired");
  } finally {
    worker.stop();
    await working;
  }
}

function pay(amount: number, key: string): string {
  return `paid ${amount} as ${key}`;
}

function refund(receipt: string): string {
  return `refunded: ${receipt}`;
}

async function unpaid(): Promise<{ id: number; owed: number }[]> {
  return [1, 2].map((id) => ({ id, owed: 10 * id }));
}
