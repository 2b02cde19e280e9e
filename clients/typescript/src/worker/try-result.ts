/** The ways in which a try ends, and the result that each one reports. */

import { inspect } from "node:util";
import { invalid, textOf } from "../errors.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import { stringifyJson } from "../json.js";
import { MAX_DELAY_MS, MAX_FAILURE_BYTES, MAX_RESULT_BYTES } from "../limits.js";
import { encodePlain } from "../values.js";

// Shorter texts are not worth cutting; the info is too large for some other reason.
const MIN_TRUNCATED_CHARS = 64;

export type StopReason = "cancelled" | "timed_out" | "lost" | "shutdown";

export interface FailureOptions extends ErrorOptions {
  /** More keys for the try's info; or text, to be stored in place of it. */
  info?: Record<string, unknown> | string;
  /** In place of the retry policy's delay. */
  retryInMs?: number;
  /** Also pauses the run's key until its retry is due, as `Snooze` can. */
  pauseKey?: boolean;
}

/** Throw it to fail the try with no stack. Anything else that is thrown fails it too. */
export class Failure extends Error {
  override readonly name: string = "Failure";
  readonly info: FailureOptions["info"];
  readonly retryInMs: number | undefined;
  readonly pauseKey: boolean | undefined;

  constructor(message: string, options: FailureOptions = {}) {
    super(message, options);
    this.info = options.info;
    this.pauseKey = options.pauseKey;
    const { retryInMs } = options;
    this.retryInMs = retryInMs === undefined ? undefined : asDelay("retryInMs", retryInMs);
  }
}

/** Throw it to fail the run, whatever retries are left. */
export class PermanentFailure extends Failure {
  override readonly name: string = "PermanentFailure";
}

/**
 * Throw it for data that does not fit the handler, and may be meant for a newer worker. The run is
 * snoozed until the worker's `deployWindowMs` has passed, and then the try fails.
 */
export class DataMismatch extends Failure {
  override readonly name: string = "DataMismatch";
}

/**
 * Throw it to run again after `delayMs`. It spends no retry. With `pauseKey`, no run of its
 * concurrency key starts meanwhile or, if it has none, no run of its unshared rate keys.
 */
export class Snooze extends Error {
  override readonly name = "Snooze";
  readonly delayMs: number;
  readonly pauseKey: boolean | undefined;

  constructor(delayMs: number, options: { pauseKey?: boolean } = {}) {
    super("snoozed");
    this.pauseKey = options.pauseKey;
    this.delayMs = asDelay("delayMs", delayMs);
  }
}

/** The reason of `ctx.signal`, and what `ctx` rejects with, once the try should stop. */
export class Cancelled extends Error {
  override readonly name = "Cancelled";

  constructor(readonly reason: StopReason) {
    super(`the try should stop: ${reason}`);
  }
}

/** What a wait rejects with, to end the try at no cost. Catching it undoes nothing. */
export class Suspended extends Error {
  override readonly name = "Suspended";

  constructor(wait: string) {
    super(`the run is suspended until the wait ${JSON.stringify(wait)} is over`);
  }
}

export interface TryResult {
  readonly outcome: Outcome;
  readonly info: string;
  readonly delayMs?: bigint;
  /** A shutdown stopped a handler that had started. */
  readonly interrupted?: boolean;
  readonly pauseKey?: boolean;
  readonly dataMismatch?: boolean;
  readonly deployWindowMs?: bigint;
}

export const RELEASED = tryResult(Outcome.RELEASED, { message: "the worker was shutting down" });
export const INTERRUPTED: TryResult = { ...RELEASED, interrupted: true };
/** Says that the handler of a try that timed out has stopped at last. */
export const TIMED_OUT = tryResult(Outcome.TIMED_OUT, "");
export const CANCELLED = tryResult(Outcome.CANCELLED, { message: "cancelled" });

/** A value that cannot be stored fails the run for good: a retry would only repeat the work. */
export function resultOfReturn(value: unknown): TryResult {
  try {
    return success(encodePlain(value));
  } catch (error) {
    return invalidResult(`cannot be encoded as JSON: ${textOf(error)}`);
  }
}

export function resultOfRawReturn(text: unknown): TryResult {
  if (typeof text === "string" || text === undefined) return success(text ?? "");
  return invalidResult(`must be a string or undefined, not ${typeof text}`);
}

export function resultOfThrow(thrown: unknown): TryResult {
  const message = textOf(thrown);
  let outcome = Outcome.FAILED;
  let delayMs: number | undefined;
  try {
    if (thrown instanceof Snooze) {
      const { delayMs, pauseKey } = thrown;
      return { ...tryResult(Outcome.RELEASED, { message }, delayMs), pauseKey };
    }
    if (thrown instanceof Suspended) return tryResult(Outcome.SUSPENDED, "");
    if (thrown instanceof Failure) {
      if (thrown instanceof PermanentFailure) outcome = Outcome.FAILED_PERMANENTLY;
      delayMs = thrown.retryInMs;
      const { info, pauseKey } = thrown;
      const details = typeof info === "string" ? info : { message, ...info };
      return { ...tryResult(outcome, details, delayMs), pauseKey };
    }
    if (!(thrown instanceof Error)) return tryResult(outcome, { message });
    const type = thrown.name;
    const summary = message ? `${type}: ${message}` : type;
    // Unlike `stack`, this shows the causes too.
    return tryResult(outcome, { message: summary, type, traceback: inspect(thrown) });
  } catch (fault) {
    const explained = `${message} (its info cannot be encoded as JSON: ${textOf(fault)})`;
    return tryResult(outcome, { message: explained }, delayMs);
  }
}

/** A moment already past means now, so that `new Snooze(dueAt - Date.now())` always works. */
function asDelay(field: string, ms: number): number {
  if (typeof ms !== "number" || Number.isNaN(ms)) {
    throw invalid(field, `must be a number, not ${String(ms)}`);
  }
  return Math.ceil(Math.min(Math.max(ms, 0), MAX_DELAY_MS));
}

function success(info: string): TryResult {
  const size = Buffer.byteLength(info);
  if (size > MAX_RESULT_BYTES) return invalidResult(`is ${size} bytes, over the limit of 256 KiB`);
  return { outcome: Outcome.SUCCEEDED, info };
}

function invalidResult(cause: string): TryResult {
  return tryResult(Outcome.FAILED_PERMANENTLY, { message: `the handler's result ${cause}` });
}

function tryResult(
  outcome: Outcome,
  info: Record<string, unknown> | string,
  delayMs?: number,
): TryResult {
  return {
    outcome,
    info: typeof info === "string" ? info.slice(0, MAX_FAILURE_BYTES) : withinLimit(info),
    delayMs: delayMs === undefined ? undefined : BigInt(delayMs),
  };
}

/**
 * The server would cut a longer info short, which would break its JSON. The longest text loses its
 * middle, as both ends tend to matter.
 */
function withinLimit(details: Record<string, unknown>): string {
  const info = stringifyJson(details);
  if (Buffer.byteLength(info) <= MAX_FAILURE_BYTES) return info;
  const [key, value] = Object.entries(details).reduce((longest, entry) =>
    stringifyJson(entry).length > stringifyJson(longest).length ? entry : longest,
  );
  if (typeof value !== "string" || value.length <= MIN_TRUNCATED_CHARS) {
    return withinLimit({ message: textOf(details.message), omitted: "the info was over 8 KiB" });
  }
  const kept = Math.min(Math.floor(value.length * 0.4), MAX_FAILURE_BYTES / 2);
  const cut = `${value.slice(0, kept)} [...] ${value.slice(-kept)}`;
  return withinLimit({ ...details, [key]: cut.toWellFormed() });
}
