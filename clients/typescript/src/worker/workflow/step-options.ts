/** A step's undo, retry policy and timeout. */

import { policyOf, type RetryOptions } from "../../client/new-run.js";
import { invalid } from "../../errors.js";
import { inRange, refuseUnknown } from "../../limits.js";

const MAX_TIMEOUT_MS = 86_400_000;

export interface StepOptions<Value = unknown> {
  /**
   * Is called with the step's value if the run is cancelled or fails for good, last step first. It
   * is a step itself, with retries and a `key` of its own. A cancel lets a step with an undo finish.
   */
  undo?: (value: Value, undo: { key: string }) => unknown;
  /** The fields that it sets replace the run's, for this step and for its undo. */
  retryPolicy?: RetryOptions;
  /** Replaces the run's timeout while this step or its undo runs. 0 means none. */
  timeoutMs?: number;
}

export interface CheckedOptions extends Omit<StepOptions, "retryPolicy"> {
  readonly retryPolicy?: ReturnType<typeof policyOf>;
}

/** Returns undefined if no option is set. */
export function checkedOptions(given: StepOptions): CheckedOptions | undefined {
  const { undo, retryPolicy, timeoutMs, ...unknown } = given;
  refuseUnknown(unknown);
  if (undo !== undefined && typeof undo !== "function")
    throw invalid("undo", "must be a function, not the result of a call");
  if (timeoutMs !== undefined) inRange("timeoutMs", timeoutMs, 0, MAX_TIMEOUT_MS);
  if (!undo && !retryPolicy && timeoutMs === undefined) return undefined;
  return { undo, retryPolicy: retryPolicy && policyOf(retryPolicy), timeoutMs };
}

/**
 * Works out when a try times out while steps with timeouts of their own are in flight. Each method
 * returns the milliseconds that the try has from now on, where 0 means no limit.
 */
export class StepTimeouts {
  readonly #deadlines = new Map<object, number>();

  constructor(private readonly runTimeoutMs: number) {}

  /** With no timeout of its own, the step gets the whole of the run's. */
  begin(step: object, timeoutMs = this.runTimeoutMs): number {
    this.#deadlines.set(step, timeoutMs ? performance.now() + timeoutMs : Infinity);
    return this.#leftMs();
  }

  end(step: object): number {
    this.#deadlines.delete(step);
    return this.#leftMs();
  }

  #leftMs(): number {
    if (!this.#deadlines.size) return this.runTimeoutMs;
    const leftMs = Math.min(...this.#deadlines.values()) - performance.now();
    return leftMs === Infinity ? 0 : Math.max(Math.ceil(leftMs), 1);
  }
}
