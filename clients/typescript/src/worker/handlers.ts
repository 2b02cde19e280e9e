/** The two kinds of handler, and how one is called for a try. */

import { textOf } from "../errors.js";
import { parseJson } from "../json.js";
import type { Attempt } from "./attempt.js";
import { type Context, RunContext, type WorkerServices } from "./context.js";
import { DataMismatch, resultOfRawReturn, resultOfReturn, type TryResult } from "./try-result.js";
import { Workflow } from "./workflow/workflow.js";

const UTF8 = new TextDecoder("utf-8", { fatal: true });

export type Handler<Data, Result> = (ctx: Context, data: Data) => Result | Promise<Result>;
export type RawHandler = (ctx: Context) => string | undefined | Promise<string | undefined>;

export interface RegisteredHandler {
  invoke(ctx: Context): unknown;
  resultOf(returned: unknown): TryResult;
}

export function jsonHandler<Data>(handler: Handler<Data, unknown>): RegisteredHandler {
  return { invoke: (ctx) => handler(ctx, parseData(ctx) as Data), resultOf: resultOfReturn };
}

export function rawHandler(handler: RawHandler): RegisteredHandler {
  return { invoke: (ctx) => handler(ctx), resultOf: resultOfRawReturn };
}

/** A wait or a step's failure decides the try, whatever the handler goes on to do. */
export async function invokeHandler(
  handler: RegisteredHandler,
  attempt: Attempt,
  services: WorkerServices,
): Promise<unknown> {
  let hasReturned = false;
  try {
    if (attempt.run.undoing) {
      // The handler may fail before its first call, while another branch has steps to undo.
      attempt.workflow = new Workflow(attempt, services);
      await attempt.workflow.loadHistory();
    }
    const returned = await handler.invoke(new RunContext(attempt, services));
    hasReturned = true;
    return returned;
  } finally {
    attempt.handlerReturned = true;
    if (attempt.workflow) await attempt.workflow.close(hasReturned);
  }
}

/** Empty data is what a run has by default, and stands for no arguments. */
export function parseData(ctx: Context): unknown {
  try {
    return parseJson(UTF8.decode(ctx.data) || "{}");
  } catch (error) {
    throw new DataMismatch(`the run's data is not JSON: ${textOf(error)}`);
  }
}
