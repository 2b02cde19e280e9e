/** The steps and waits of `ctx`. */

import type { NewRun } from "../../client/new-run.js";
import type { JobType } from "../../job-type.js";
import type { PlainJson, Storable } from "../../value-types.js";
import type { AnyWaitOptions, Arrival, EventWaitOptions } from "./listening.js";
import type { StepName } from "./names.js";
import type { Dependency } from "./outcomes.js";
import type { StepOptions } from "./step-options.js";

/** Milliseconds from now by the server's clock, or a time. Either may have passed. */
export type Deadline = number | Date;

/** `key` is a UUID that is the same whenever this step runs, for use as an idempotency key. */
export type StepFunction<Value> = (step: { key: string }) => Value | Promise<Value>;

export type ResultsOf<Runs extends readonly NewRun[]> = {
  -readonly [Index in keyof Runs]: Runs[Index]["jobType"] extends JobType<unknown, infer Result>
    ? Result
    : unknown;
};

/**
 * After a wait or a retry the handler is called again from the top, and each call that had completed
 * resolves to its stored value. A call that is not awaited fails the run for good.
 */
export interface WorkflowContext {
  /**
   * Calls the function and stores its value, unless an earlier try did. The value may hold plain
   * data, Dates, bigints and undefined. If the function throws `PermanentFailure`, or anything with no
   * retry left, this rejects with `StepFailed` on every try. Any other error ends the try, even if it
   * is caught. Steps may run at once. A name that is repeated needs an item.
   */
  step<Value>(
    name: StepName,
    work: StepFunction<Value> & NoInfer<Storable<Value>>,
    options?: StepOptions<Value>,
  ): Promise<Value>;
  /** Suspends the run, which then holds no worker. It first lets steps in flight finish. */
  wait(name: StepName, until: Deadline): Promise<void>;
  /**
   * Suspends the run until it has a signal of this name, and resolves to the signal's data. One sent
   * earlier counts. Rejects with `SignalTimeout`, on every try, if none comes in time.
   */
  waitForSignal<Data = unknown>(
    name: StepName,
    timeout: Deadline & NoInfer<PlainJson<Data>>,
  ): Promise<Data>;
  /**
   * Suspends the run until an event of this name and key is published, and resolves to its data. One
   * published since the root run was made counts, and each further wait gets the next one. Rejects
   * with `SignalTimeout`, on every try, if none comes in time.
   */
  waitForEvent<Data = unknown>(
    name: StepName,
    options: EventWaitOptions & NoInfer<PlainJson<Data>>,
  ): Promise<Data>;
  /**
   * Suspends the run until one of these signals or events has come, and resolves to the first. The
   * others are left for later waits. Rejects with `SignalTimeout`, on every try, if none comes in time.
   */
  waitForAny<Data = unknown>(
    name: StepName,
    options: AnyWaitOptions & NoInfer<PlainJson<Data>>,
  ): Promise<Arrival<Data>>;
  /**
   * Adds child runs once, suspends this one until all have ended, and resolves to their results.
   * Rejects with `ChildrenFailed`, on every try, if any did not succeed. A child's `after` may name
   * only earlier items of `runs`, and it can have no `id` or `uniqueKey`.
   */
  waitForChildren<const Runs extends readonly NewRun[]>(
    name: StepName,
    runs: Runs,
  ): Promise<ResultsOf<Runs>>;
  /** The runs that this one's `after` names, in that order, with their states and results. */
  dependencies<Result = unknown>(): Promise<Dependency<Result>[]>;
}
