import assert from "node:assert/strict";
import { test } from "node:test";
import { format } from "node:util";
import { address, client } from "./shared-server.js";
import { TestWorker, until } from "./support.js";

test("escape codes in an error are spelled out on the console", async (t) => {
  const lines: string[] = [];
  t.mock.method(console, "warn", (...parts: unknown[]) => lines.push(format(...parts)));
  const worker = new TestWorker(t, { address, onWarning: undefined });
  worker.handle("parse", () => Promise.reject(new Error("é\x1b]0;title\x07\r\x9b2J\u202e")));
  worker.start();
  await client.enqueue("parse", {}, { queue: worker.queue });
  await until(() => lines.length);

  const log = lines.join("\n");
  assert.ok(log.includes("é\\x1b]0;title\\x07\\x0d\\x9b2J\\u202e\n"), log);
  assert.doesNotMatch(log.replaceAll("\n", ""), /\p{C}/u);
});
