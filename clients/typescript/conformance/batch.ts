/** The `batch` handler that tests/conformance/README.md describes. */

import { existsSync, writeSync } from "node:fs";
import { type BatchContext, Failure } from "../src/index.js";

interface Order {
  item: { action: string; path: string };
}

export async function batch(ctx: BatchContext, orders: Order[]): Promise<(string | Error)[]> {
  for (const { runId } of ctx.runs) writeSync(1, `started ${runId}\n`);
  while (!existsSync(orders[0]?.item.path ?? "")) {
    for (const run of ctx.runs) if (run.cancelReason) writeSync(1, `stopped ${run.runId}\n`);
    await ctx.sleep(50);
  }
  return orders.flatMap<string | Error>(({ item: { action } }, index) => {
    if (action === "crash") throw new Error("boom");
    if (action === "fail" || ctx.runs[index]?.cancelReason) return new Failure("item failure");
    return action === "succeed" ? `${index} of ${orders.length}` : [];
  });
}
