// A benchmark's client for Graphile Worker. It takes the orders of ../clients/orders.py that a
// drain needs, one JSON line each.

import { createInterface } from "node:readline";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const silent = new Logger(() => () => {});
const startedAt = new Map();
let awaited;
let connectionString;
let utils;

function noop({ n }) {
  startedAt.set(n, (performance.timeOrigin + performance.now()) / 1000);
  if (startedAt.size === awaited?.runs) awaited.resolve();
}

const orders = {
  async connect({ target }) {
    connectionString = target;
    // This also installs its schema.
    utils = await makeWorkerUtils({ connectionString, logger: silent });
  },

  async enqueue({ runs, batch }) {
    for (let first = 0; first < runs; first += batch) {
      const job = (_, offset) => ({ identifier: "noop", payload: { n: first + offset } });
      await utils.addJobs(Array.from({ length: Math.min(batch, runs - first) }, job));
    }
  },

  // These are the settings with which its makers measure it.
  async work({ capacity }) {
    const worker = {
      connectionString,
      concurrentJobs: capacity,
      maxPoolSize: capacity + 1,
      localQueue: { size: 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    };
    await run({ preset: { worker }, taskList: { noop }, logger: silent, noHandleSignals: true });
  },

  async first_and_last_start({ runs }) {
    if (startedAt.size < runs) {
      await new Promise((resolve) => {
        awaited = { runs, resolve };
      });
    }
    const times = [...startedAt.values()];
    return [times[0], times.at(-1)];
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { order, ...given } = JSON.parse(line);
  console.log(JSON.stringify((await orders[order](given)) ?? null));
}
process.exit(0);
