/** Starts handlers, stops them, and puts their results in the outbox. */

import type { Tracer } from "@opentelemetry/api";
import type { Connection } from "../client/connection.js";
import { Enqueuer } from "../client/enqueuer.js";
import { textOf } from "../errors.js";
import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import type { LeaseStatus } from "../gen/dueline/v1/worker_pb.js";
import { activeTracer, inHandlerSpan } from "../tracing.js";
import { Condition, firstWithin } from "../waiting.js";
import { Attempt } from "./attempt.js";
import { type Context, RunContext, type Services } from "./context.js";
import { afterThrow, CANCELLED, type Ending, Failure, HANDED_BACK, Snooze } from "./endings.js";
import type { Outbox, Warn } from "./outbox.js";

export const ANY_TYPE = "";

// The server starts a try's timeout before the run gets here, so its news can beat the local timer.
const TIMER_LAG_MS = 1_000;

export interface Registration {
  invoke(ctx: Context): unknown;
  endingOf(returned: unknown): Ending;
}

export class Runner implements Services {
  /** By lease token, since a run can come back while an old try of it is still going. */
  readonly held = new Map<string, Attempt>();
  readonly enqueuer: Enqueuer;
  draining = false;
  readonly #progress = new Condition();
  /** Handlers that have not returned, even those whose tries are over for the server. */
  #running = 0;

  constructor(
    readonly connection: Connection,
    private readonly handlers: ReadonlyMap<string, Registration>,
    private readonly outbox: Outbox,
    private readonly warn: Warn,
  ) {
    this.enqueuer = new Enqueuer(connection);
  }

  start(runs: readonly JobPayload[]): void {
    const tracer = activeTracer();
    for (const run of runs) {
      if (this.draining) {
        this.outbox.addResult(run, HANDED_BACK);
        continue;
      }
      const attempt = new Attempt(run);
      this.held.set(run.leaseToken, attempt);
      if (run.timeoutMs) {
        attempt.timesOutAt = performance.now() + Number(run.timeoutMs);
        attempt.timer = setTimeout(
          () => this.#abandon(attempt, "timed_out"),
          Number(run.timeoutMs),
        );
      }
      void this.#perform(attempt, tracer);
    }
  }

  heed(leases: readonly LeaseStatus[]): void {
    for (const { leaseToken, held, cancelRequested } of leases) {
      const attempt = this.held.get(leaseToken);
      if (attempt && !held) this.lose(attempt);
      else if (cancelRequested) attempt?.stop("cancelled");
    }
  }

  lose(attempt: Attempt): void {
    const isTimingOut = attempt.timesOutAt - performance.now() < TIMER_LAG_MS;
    this.#abandon(attempt, isTimingOut ? "timed_out" : "lost");
  }

  untilNoneHeld(): Promise<void> {
    return this.#progress.until(() => !this.held.size);
  }

  /** Tells every handler to stop, gives them time to clean up, and hands their runs back. */
  async stopAll(cleanupMs: number): Promise<void> {
    for (const attempt of this.held.values()) attempt.stop("shutdown");
    const allReturned = this.#progress.until(() => !this.#running);
    await firstWithin(cleanupMs, allReturned);
    for (const attempt of this.held.values()) {
      this.warn(`${describe(attempt)} did not stop`);
      this.#letGo(attempt);
      this.outbox.addResult(attempt.run, HANDED_BACK);
    }
  }

  /** Stops a try that the server ends by itself, so that there is nothing to report. */
  #abandon(attempt: Attempt, reason: "timed_out" | "lost"): void {
    if (!this.#letGo(attempt)) return;
    const news = reason === "timed_out" ? "timed out" : "is no longer this worker's";
    this.warn(`${describe(attempt)} ${news}`);
    attempt.stop(reason);
  }

  /** Whether the try was still held. */
  #letGo(attempt: Attempt): boolean {
    clearTimeout(attempt.timer);
    this.#progress.notify();
    return this.held.delete(attempt.run.leaseToken);
  }

  async #perform(attempt: Attempt, tracer: Tracer | undefined): Promise<void> {
    const { run } = attempt;
    // The server sends only the types that the worker asked for.
    const handler = (this.handlers.get(run.jobType) ?? this.handlers.get(ANY_TYPE)) as Registration;
    const invoke = () => handler.invoke(new RunContext(attempt, this));
    let ending: Ending;
    this.#running++;
    try {
      const returned = await (tracer ? inHandlerSpan(tracer, run, isSnooze, invoke) : invoke());
      ending = handler.endingOf(returned);
    } catch (thrown) {
      ending = afterThrow(thrown);
      if (!attempt.stopReason && !isSnooze(thrown)) {
        const cause = thrown instanceof Failure ? undefined : thrown;
        this.warn(`${describe(attempt)} failed: ${JSON.stringify(textOf(thrown))}`, cause);
      }
    }
    this.#running--;
    if (this.#letGo(attempt)) this.outbox.addResult(run, toReport(attempt, ending));
  }
}

function toReport({ stopReason }: Attempt, ending: Ending): Ending {
  // Even after a return: the handler may have returned early because it was told to stop.
  if (stopReason === "shutdown") return HANDED_BACK;
  return stopReason === "cancelled" && ending.outcome !== Outcome.SUCCEEDED ? CANCELLED : ending;
}

function isSnooze(thrown: unknown): boolean {
  return thrown instanceof Snooze;
}

function describe({ run }: Attempt): string {
  return `Run ${run.id} of ${JSON.stringify(run.jobType)}`;
}
