/** Calls a batch's handler once, and tells apart what became of each of its runs. */

import { setMaxListeners } from "node:events";
import { sleep } from "../async.js";
import { invalid } from "../errors.js";
import { inRange, MAX_TIMER_MS } from "../limits.js";
import type { Attempt } from "./attempt.js";
import { type Context, RunContext, type WorkerServices } from "./context.js";
import { parseData } from "./handlers.js";
import { Failure } from "./try-result.js";

// The server's limits.
const MAX_SIZE = 1_000;
const MAX_WAIT_MS = 86_400_000;

export interface BatchOptions {
  /** The most runs in a batch, from 1 to 1,000. A batch starts as soon as it is full. */
  size: number;
  /** How long the oldest run of a batch that is not full waits for others. */
  waitMs: number;
}

/** One run of a batch. It has no steps, waits, children or checkpoints. */
export type BatchRun = Pick<
  Context,
  "runId" | "attempts" | "actor" | "payload" | "signal" | "cancelReason" | "log" | "progress"
>;

export interface BatchContext {
  /** The run of each item, in the same order. */
  readonly runs: readonly BatchRun[];
  /** The tenant of every run in the batch. Undefined is system scope. */
  readonly tenantId: bigint | undefined;
  /** Aborted once every run of the batch should stop. */
  readonly signal: AbortSignal;
  /** Waits, but rejects with `Cancelled` as soon as every run should stop. */
  sleep(ms: number): Promise<void>;
  /** Adds a line to the log of every run in the batch. */
  log(text: string | Uint8Array): void;
}

// biome-ignore lint/suspicious/noConfusingVoidType: A handler that has no results returns nothing.
type BatchResults<Result> = readonly (Result | Error)[] | void;

/** Returns a result or an error for each item, in order; or nothing, if all have succeeded. */
export type BatchHandler<Data, Result> = (
  ctx: BatchContext,
  items: Data[],
) => BatchResults<Result> | Promise<BatchResults<Result>>;

/** The fields of a TaskDeclaration. */
export function checkedBatch(size: number, waitMs: number) {
  if (!Number.isInteger(size)) throw invalid("size", `must be a whole number, not ${size}`);
  return {
    batchSize: inRange("size", size, 1, MAX_SIZE),
    batchWaitMs: BigInt(Math.ceil(inRange("waitMs", waitMs, 0, MAX_WAIT_MS))),
  };
}

export class RegisteredBatch {
  constructor(private readonly handler: BatchHandler<never, unknown>) {}

  /**
   * Adds to `ended` the value or the error of each run that has one of its own. If it rejects, that
   * is the error of all the others.
   */
  async invoke(
    attempts: readonly Attempt[],
    services: WorkerServices,
    ended: Map<Attempt, unknown>,
  ): Promise<void> {
    const items: unknown[] = [];
    const contexts = new Map<Attempt, Context>();
    for (const attempt of attempts) {
      const ctx = new RunContext(attempt, services);
      try {
        items.push(parseData(ctx));
        contexts.set(attempt, ctx);
      } catch (mismatch) {
        ended.set(attempt, mismatch);
      }
    }
    if (!items.length) return;
    const returned = await this.handler(batchContext([...contexts.values()]), items as never[]);
    const results = oneForEach(returned, contexts.size);
    for (const [index, attempt] of [...contexts.keys()].entries()) {
      ended.set(attempt, results[index]);
    }
  }
}

function oneForEach(returned: unknown, count: number): readonly unknown[] {
  if (returned === undefined) return new Array(count);
  if (!Array.isArray(returned)) {
    throw new Failure(`the handler must return an array or nothing, not ${typeof returned}`);
  }
  if (returned.length !== count) {
    const rule = "it must return one for each, in the same order";
    throw new Failure(
      `the handler returned ${returned.length} results for ${count} items; ${rule}`,
    );
  }
  return returned;
}

function batchContext(contexts: readonly Context[]): BatchContext {
  const signal = onceAllAbort(contexts.map((ctx) => ctx.signal));
  return {
    runs: contexts.map(batchRun),
    tenantId: contexts[0]?.tenantId,
    signal,
    async sleep(ms) {
      await sleep(Math.max(inRange("ms", ms, -Infinity, MAX_TIMER_MS), 0), signal);
    },
    log(text) {
      for (const ctx of contexts) ctx.log(text);
    },
  };
}

function batchRun(ctx: Context): BatchRun {
  const { runId, attempts, payload, signal, log, progress } = ctx;
  return {
    runId,
    attempts,
    payload,
    signal,
    log,
    progress,
    get actor() {
      return ctx.actor;
    },
    get cancelReason() {
      return ctx.cancelReason;
    },
  };
}

function onceAllAbort(signals: readonly AbortSignal[]): AbortSignal {
  const controller = new AbortController();
  // A handler may await something for each of its items at once.
  setMaxListeners(0, controller.signal);
  let left = signals.length;
  for (const signal of signals) {
    const count = () => --left || controller.abort(signal.reason);
    if (signal.aborted) count();
    else signal.addEventListener("abort", count);
  }
  return controller.signal;
}
