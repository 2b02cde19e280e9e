import assert from "node:assert/strict";
import { test } from "node:test";
import { type Handler, type JobType, LongDecimal, parseJson, Worker } from "../src/index.js";
import { address, client } from "./shared-server.js";
import { lastInfo, outcomes, TestWorker } from "./support.js";

class Money {
  cents = 990;
}

test("a part that would not come back equal is refused by name", async (t) => {
  const unfit: [unknown, string][] = [
    [new Date(0), "an instance of Date"],
    [new Money(), "an instance of Money"],
    [new Map(), "an instance of Map"],
    [Buffer.from("a"), "an instance of Buffer"],
    [new Error("lost"), "an instance of Error"],
    [Number.NaN, "NaN"],
    [undefined, "undefined"],
    [() => 1, "a function"],
  ];
  const worker = new TestWorker(t, { address });
  worker.handle("t", (_ctx, index: number) => ({ rows: [unfit[index]?.[0]] }));
  worker.start();
  for (const [index, [part, what]] of unfit.entries()) {
    const message = new RegExp(`rows\\[0\\] is ${what}, which`);
    await assert.rejects(client.enqueue("t", { rows: [part] }), { message });
    const run = await client.enqueue("t", index, { queue: worker.queue });
    await assert.rejects(client.signal(run.id, "go", { rows: [part] }), { message });
    const status = await run.wait();
    assert.deepEqual(outcomes(status), ["FAILED_PERMANENTLY"]);
    assert.match(lastInfo(status).message ?? "", message);
  }
});

test("a decimal keeps every digit, and a large number stays a number", async (t) => {
  const worker = new TestWorker(t, { address });
  const seen: unknown[] = [];
  const echo = worker.handle("t", (_ctx, data: unknown) => {
    seen.push(data);
    return data;
  });
  worker.start();
  const { queue } = worker;
  const text = "[99999999999999.99,1e400,9.90,0.10000000000000001]";
  const status = await (await client.enqueue(echo, text, { queue })).wait();
  assert.equal(status.runInfo[0]?.info, "[99999999999999.99,1e400,9.9,0.1]");
  assert.deepEqual(seen, [
    [new LongDecimal("99999999999999.99"), new LongDecimal("1e400"), 9.9, 0.1],
  ]);
  assert.equal(String((seen[0] as unknown[])[0]), "99999999999999.99");
  assert.equal(await (await client.enqueue(echo, 2 ** 60, { queue })).result(), 2 ** 60);
});

/** The compiler runs this test. */
export function typesTellTheTruth<Data, Result>(generic: Handler<Data, Result>, data: Data): void {
  type Tree = { children: Tree[]; note?: string; extra: unknown; id: number | bigint };
  const worker = new Worker();
  client.enqueue(worker.handle("generic", generic), data);
  worker.handle("tree", (_ctx, tree: Tree) => tree);
  worker.handle("any", (_ctx, text) => JSON.parse(String(text)));
  worker.handle("nothing", async () => {});
  worker.handle("maybe", (_ctx, n: number) => (n ? { n } : null));
  client.enqueue("bytes" as JobType<Uint8Array>, Buffer.alloc(1));
  // @ts-expect-error A Date would arrive as a string.
  worker.handle("date", (_ctx, order: { lines: { at?: Date }[] }) => order.lines.length);
  // @ts-expect-error A small bigint would arrive as a number.
  worker.handle("bigint", (_ctx, { id }: { id: bigint }) => String(id + 1n));
  // @ts-expect-error So would it in a result.
  worker.handle("count", async () => ({ count: 5n }));
  // @ts-expect-error Undefined would arrive as null.
  worker.handle("found", (_ctx, n: number) => [1].find((each) => each === n));
  // @ts-expect-error The text "7" would arrive as a number.
  worker.handle("text", (_ctx, text: string) => text.length);
  // @ts-expect-error A producer's own declaration is checked too.
  client.enqueue("report" as JobType<number, Map<string, number>>, 1);
}

test("a long number keeps its digits wherever it stands in the text", () => {
  const numbers: [string, unknown][] = [
    ["999999999999999", 999_999_999_999_999],
    ["9007199254740993", 9_007_199_254_740_993n],
    ["-9007199254740993", -9_007_199_254_740_993n],
    ["99999999999999.99", new LongDecimal("99999999999999.99")],
    ["1.5E-400", new LongDecimal("1.5E-400")],
  ];
  for (const [digits, number] of numbers) {
    assert.deepEqual(parseJson(` ${digits}`), number);
    assert.deepEqual(parseJson(`[${digits}]`), [number]);
    assert.deepEqual(parseJson(`[0,\n${digits}]`), [0, number]);
    assert.deepEqual(parseJson(`{"n": ${digits}}`), { n: number });
  }
});
