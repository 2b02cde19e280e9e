/** Starts handlers, stops them, and queues their results. */

import type { Tracer } from "@opentelemetry/api";
import { Condition, firstWithin } from "../async.js";
import type { Connection } from "../client/connection.js";
import { textOf } from "../errors.js";
import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import type { LeaseStatus } from "../gen/dueline/v1/worker_pb.js";
import { activeTracer, inHandlerSpan } from "../tracing.js";
import { Attempt, describe } from "./attempt.js";
import { RegisteredBatch } from "./batch.js";
import type { WorkerServices } from "./context.js";
import { invokeHandler, type RegisteredHandler } from "./handlers.js";
import { OutputSender } from "./output-sender.js";
import type { SendQueue, Warn } from "./send-queue.js";
import type { StepQueue } from "./step-queue.js";
import {
  CANCELLED,
  DataMismatch,
  Failure,
  INTERRUPTED,
  RELEASED,
  resultOfReturn,
  resultOfThrow,
  Snooze,
  Suspended,
  TIMED_OUT,
  type TryResult,
} from "./try-result.js";

export const ANY_TYPE = "";

// The server starts a try's timeout before the run gets here, so it can report the timeout
// before the local timer fires.
const TIMEOUT_MARGIN_MS = 1_000;

export class Runner implements WorkerServices {
  /** The key is the lease token, since a run can come back while an old try of it is still going. */
  readonly held = new Map<string, Attempt>();
  /** Tries with a timeout that have ended while their handlers go on. Each still holds its key. */
  readonly #overrunning = new Set<Attempt>();
  readonly outputs: OutputSender;
  readonly steps: StepQueue;
  draining = false;
  /** Gets the lease token of each try that stops counting against the capacity. */
  onRoom: ((leaseToken: string) => void) | undefined;
  /** Resolves once the server has been told which runs have started, or cannot be told. */
  announceStarts: () => Promise<void> = async () => {};
  readonly #changed = new Condition();
  /** Counts the handlers that have not returned, even if their tries have ended. */
  #running = 0;

  constructor(
    readonly connection: Connection,
    private readonly handlers: ReadonlyMap<string, RegisteredHandler | RegisteredBatch>,
    private readonly sendQueue: SendQueue,
    private readonly deployWindowMs: bigint | undefined,
    readonly warn: Warn,
  ) {
    this.outputs = new OutputSender(connection, warn);
    this.steps = sendQueue.steps;
  }

  start(runs: readonly JobPayload[]): void {
    const tracer = activeTracer();
    let announced: Promise<void> | undefined;
    // The server sends each batch in a response by itself.
    const handler = runs[0] && this.handlers.get(runs[0].jobType);
    const batch: Attempt[] = [];
    for (const run of runs) {
      if (this.draining) {
        this.sendQueue.addResult(run, RELEASED);
        continue;
      }
      const attempt = new Attempt(run);
      this.held.set(run.leaseToken, attempt);
      if (run.timeoutMs) {
        // Its handler may keep the thread, and a run that is not known to have started is lost.
        announced ??= this.announceStarts();
        this.timeOutIn(attempt, Number(run.timeoutMs));
      }
      if (handler instanceof RegisteredBatch) batch.push(attempt);
      else void this.#execute(attempt, tracer, announced);
    }
    if (batch.length) void this.#executeBatch(handler as RegisteredBatch, batch, tracer, announced);
  }

  /** The tries that heartbeats must name. */
  get alive(): Attempt[] {
    return [...this.held.values(), ...this.#overrunning];
  }

  handleLeaseStatuses(leases: readonly LeaseStatus[]): void {
    for (const { leaseToken, held, cancelRequested } of leases) {
      const attempt = this.held.get(leaseToken);
      if (attempt && !held) this.leaseEnded(attempt);
      else if (cancelRequested) attempt?.stop("cancelled");
    }
  }

  timeOutIn(attempt: Attempt, ms: number): void {
    if (!this.held.has(attempt.run.leaseToken)) return;
    clearTimeout(attempt.timer);
    attempt.timesOutAt = ms ? performance.now() + ms : Infinity;
    if (ms) attempt.timer = setTimeout(() => this.#abandon(attempt, "timed_out"), ms);
  }

  leaseEnded(attempt: Attempt): void {
    const isTimingOut = attempt.timesOutAt - performance.now() < TIMEOUT_MARGIN_MS;
    this.#abandon(attempt, isTimingOut ? "timed_out" : "lost");
  }

  untilNoneHeld(): Promise<void> {
    return this.#changed.until(() => !this.held.size);
  }

  /** Tells every handler to stop, gives them time to clean up, and hands their runs back. */
  async stopAll(cleanupMs: number): Promise<void> {
    for (const attempt of this.held.values()) attempt.stop("shutdown");
    const allReturned = this.#changed.until(() => !this.#running);
    await firstWithin(cleanupMs, allReturned);
    for (const attempt of this.held.values()) {
      this.warn(`${describe(attempt)} did not stop`);
      this.#dropLease(attempt);
      this.sendQueue.addResult(attempt.run, INTERRUPTED, attempt.output?.close());
    }
  }

  /** Stops a try that the server ends by itself, so that its handler's outcome is not reported. */
  #abandon(attempt: Attempt, reason: "timed_out" | "lost"): void {
    if (!this.#dropLease(attempt)) return;
    const cause = reason === "timed_out" ? "timed out" : "is no longer this worker's";
    this.warn(`${describe(attempt)} ${cause}`);
    if (attempt.timesOutAt < Infinity) this.#overrunning.add(attempt);
    this.outputs.hurry(attempt);
    attempt.stop(reason);
  }

  /** Forgets a try, and returns whether it was still held. */
  #dropLease(attempt: Attempt): boolean {
    clearTimeout(attempt.timer);
    this.#changed.notify();
    this.onRoom?.(attempt.run.leaseToken);
    return this.held.delete(attempt.run.leaseToken);
  }

  async #execute(
    attempt: Attempt,
    tracer: Tracer | undefined,
    after?: Promise<void>,
  ): Promise<void> {
    const { run } = attempt;
    // The server sends only the types that the worker asked for.
    const handler = (this.handlers.get(run.jobType) ??
      this.handlers.get(ANY_TYPE)) as RegisteredHandler;
    const invoke = () => invokeHandler(handler, attempt, this);
    let result: TryResult;
    this.#running++;
    if (after) await after;
    try {
      const returned = await (tracer ? inHandlerSpan(tracer, run, isHarmless, invoke) : invoke());
      result = handler.resultOf(returned);
    } catch (thrown) {
      result = this.#afterThrow(attempt, thrown);
    }
    this.#finish(attempt, result);
  }

  /** Calls the handler once, in the span of the first run, and then ends every try. */
  async #executeBatch(
    handler: RegisteredBatch,
    attempts: readonly Attempt[],
    tracer: Tracer | undefined,
    after?: Promise<void>,
  ): Promise<void> {
    const first = attempts[0] as Attempt;
    const ended = new Map<Attempt, unknown>();
    const invoke = () => handler.invoke(attempts, this, ended);
    let ofAll: TryResult | undefined;
    this.#running += attempts.length;
    if (after) await after;
    try {
      await (tracer ? inHandlerSpan(tracer, first.run, isHarmless, invoke) : invoke());
    } catch (thrown) {
      ofAll = this.#afterThrow(attempts.find((each) => !ended.has(each)) ?? first, thrown);
    }
    for (const attempt of attempts) {
      const own = ended.get(attempt);
      if (own instanceof Error) this.#finish(attempt, this.#afterThrow(attempt, own));
      else this.#finish(attempt, ofAll ?? resultOfReturn(own));
    }
  }

  #finish(attempt: Attempt, result: TryResult): void {
    const { run } = attempt;
    this.#running--;
    if (this.#dropLease(attempt)) {
      this.sendQueue.addResult(run, toReport(attempt, result), attempt.output?.close());
    } else {
      if (this.#overrunning.delete(attempt)) this.sendQueue.addResult(run, TIMED_OUT);
      this.outputs.hurry(attempt);
    }
  }

  #afterThrow(attempt: Attempt, thrown: unknown): TryResult {
    const text = JSON.stringify(textOf(thrown));
    if (thrown instanceof DataMismatch) {
      const plan = "is snoozed until its deploy window has passed";
      this.warn(`${describe(attempt)} does not fit its handler, and ${plan}: ${text}`);
      return { ...resultOfThrow(thrown), dataMismatch: true, deployWindowMs: this.deployWindowMs };
    }
    if (!attempt.stopReason && !isHarmless(thrown)) {
      const cause = thrown instanceof Failure ? undefined : thrown;
      this.warn(`${describe(attempt)} failed: ${text}`, cause);
    }
    return resultOfThrow(thrown);
  }
}

function toReport({ stopReason }: Attempt, result: TryResult): TryResult {
  // A success is released too, since the handler may have returned early when told to stop.
  if (stopReason === "shutdown") return INTERRUPTED;
  return stopReason === "cancelled" && result.outcome !== Outcome.SUCCEEDED ? CANCELLED : result;
}

function isHarmless(thrown: unknown): boolean {
  return thrown instanceof Snooze || thrown instanceof Suspended;
}
