import { setMaxListeners } from "node:events";
import { isOutage } from "../errors.js";
import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import type { TryOutput } from "./try-output.js";
import { Cancelled, type StopReason } from "./try-result.js";
import type { Workflow } from "./workflow/workflow.js";

export function describe({ run }: Attempt): string {
  return `Run ${run.id} of ${JSON.stringify(run.jobType)}`;
}

/** One try of a run, while this worker has it. */
export class Attempt {
  stopReason: StopReason | undefined;
  timer: NodeJS.Timeout | undefined;
  /** On the monotonic clock. */
  timesOutAt = Infinity;
  /** Made on first use. */
  output: TryOutput | undefined;
  handlerReturned = false;
  /** A digest of the checkpoint as the handler last knew it; empty until it has seen one. */
  checkpointEpoch = "";
  isWarnedOfChild = false;
  workflow: Workflow | undefined;
  #controller: AbortController | undefined;
  #cancelHolds = 0;
  #isCancelHeld = false;

  constructor(readonly run: JobPayload) {}

  get lease(): { runId: string; leaseToken: string } {
    return { runId: this.run.id, leaseToken: this.run.leaseToken };
  }

  /** Made on first use, since most short handlers never look at it. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // A handler may await thousands of children at once.
      setMaxListeners(0, this.#controller.signal);
      if (this.stopReason) this.#controller.abort(new Cancelled(this.stopReason));
    }
    return this.#controller.signal;
  }

  /** Tells the handler to stop. Only the first reason is kept. */
  stop(reason: StopReason): void {
    if (this.stopReason) return;
    if (reason === "cancelled" && this.#cancelHolds) {
      this.#isCancelHeld = true;
      return;
    }
    this.stopReason = reason;
    this.#controller?.abort(new Cancelled(reason));
  }

  /** Keeps a cancel from the handler while `work` lasts, so that a step can finish. */
  async holdingCancel<T>(work: () => Promise<T>): Promise<T> {
    this.#cancelHolds++;
    try {
      return await work();
    } finally {
      this.#cancelHolds--;
      if (this.#isCancelHeld) this.stop("cancelled");
    }
  }

  /**
   * Keeps trying, since a server's outage must not cost the run a retry. The signal does not
   * cut a call short: a handler that is told to stop may well save its progress first.
   */
  async retryThroughOutage<T>(call: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await call();
      } catch (error) {
        if (!isOutage(error)) throw error;
        this.signal.throwIfAborted();
      }
    }
  }
}
