/** The conformance suite has what all SDKs share. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Worker } from "../src/index.js";
import { handleMeasure } from "./readme.js";
import { address, client } from "./shared-server.js";
import { TestWorker } from "./support.js";

test("the README's batch handler gives each run its own result", async (t) => {
  const worker = new TestWorker(t, { address });
  const measure = handleMeasure(worker);
  worker.start();
  const empty = await client.enqueue(measure, { text: "" }, { queue: worker.queue });
  const full = await client.enqueue(measure, { text: "four" }, { queue: worker.queue });
  assert.equal(await full.result(), 4);
  await assert.rejects(empty.result(), /it is empty/);
});

test("a batch's size is checked when its handler is registered", () => {
  const register = () => new Worker().handleBatch("none", () => {}, { size: 0, waitMs: 0 });
  assert.throws(register, /size: must be a number from 1 to 1000/);
});
