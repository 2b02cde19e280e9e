// The TypeScript SDK's program for ../cases/interfaces.py. Its arguments are `enqueue` or `work`,
// and the server's address.

import { createInterface } from "node:readline";
import { Client, Worker } from "../../clients/typescript/build/src/index.js";

const [role, address] = process.argv.slice(2);

if (role === "work") {
  const worker = new Worker({ address, capacity: 16 });
  worker.handle("echo", (_ctx, { records }) => records);
  worker.handle("workflow", async (ctx, { records, steps, waits }) => {
    for (let item = 0; item < steps; item++) {
      await ctx.step({ name: "load", item }, () => records);
      if (waits) await ctx.wait({ name: "rest", item }, 1);
    }
  });
  await worker.run();
} else {
  const client = new Client({ address });
  for await (const line of createInterface({ input: process.stdin })) {
    let { runs, data, at_once: length } = JSON.parse(line);
    const produce = async () => {
      while (runs-- > 0) await client.enqueue("echo", data);
    };
    await Promise.all(Array.from({ length }, produce));
    console.log("null");
  }
  await client.close();
}
