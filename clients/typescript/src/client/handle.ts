/** What `enqueue` returns. */

import { DuelineError } from "../errors.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import { CancelCause, JobState, type JobStatus } from "../gen/dueline/v1/status_pb.js";
import { parseJson } from "../json.js";
import { inRange } from "../limits.js";
import type { Caller } from "./connection.js";
import { encode } from "./wire.js";

// Many proxies close a call that has been idle for a minute.
const MAX_POLL_WAIT_MS = 30_000;

export interface WaitOptions {
  /** Stops waiting, and rejects with the signal's reason. The run goes on. */
  signal?: AbortSignal;
  /** Rejects with DEADLINE_EXCEEDED if the run is unfinished after this long. Default: never. */
  timeoutMs?: number;
}

/** An enqueued run. */
export interface RunHandle<Result = unknown> {
  /** The run's id; for a duplicate, that of the run that was already there. */
  readonly id: string;
  /** Whether your `id`, `uniqueKey` or `debounce` matched a run, so that none was added. */
  readonly duplicate: boolean;
  /** The run's status once it has succeeded, failed for good or been cancelled. */
  wait(options?: WaitOptions): Promise<JobStatus>;
  /** What its handler returned. Rejects with `RunFailedError` if the run did not succeed. */
  result(options?: WaitOptions): Promise<Result>;
}

/** A run whose result was asked for failed for good or was cancelled. */
export class RunFailedError extends Error {
  override readonly name = "RunFailedError";

  constructor(readonly status: JobStatus) {
    let verb = status.state === JobState.CANCELLED ? "was cancelled" : "failed";
    if (status.cancelCause === CancelCause.EXPIRED) verb = "expired before it started";
    const info = status.runInfo.at(-1)?.info;
    super(`run ${status.id} ${verb}${info ? `: ${info}` : ""}`);
  }
}

export class Handle implements RunHandle {
  readonly #connection: Caller;

  constructor(
    connection: Caller,
    readonly id: string,
    readonly duplicate: boolean,
  ) {
    this.#connection = connection;
  }

  async wait({ signal, timeoutMs = Infinity }: WaitOptions = {}): Promise<JobStatus> {
    const deadline = performance.now() + inRange("timeoutMs", timeoutMs, 0, Infinity);
    const method = SchedulerService.method.getRun;
    for (;;) {
      const waitMs = Math.ceil(
        Math.max(0, Math.min(deadline - performance.now(), MAX_POLL_WAIT_MS)),
      );
      const request = encode(method.input, { runId: this.id, waitMs: BigInt(waitMs) });
      const options = {
        signal,
        timeoutMs: this.#connection.timeoutMs + waitMs,
        isLongPoll: waitMs > 0,
      };
      const status = (await this.#connection.call(method, request, options)).status as JobStatus;
      if (status.state !== JobState.PENDING && status.state !== JobState.RUNNING) return status;
      if (performance.now() >= deadline) {
        const state = JobState[status.state].toLowerCase();
        const message = `run ${this.id} is still ${state} after ${timeoutMs} ms`;
        throw new DuelineError("DEADLINE_EXCEEDED", message);
      }
    }
  }

  async result(options?: WaitOptions): Promise<unknown> {
    const status = await this.wait(options);
    if (status.state !== JobState.SUCCEEDED) throw new RunFailedError(status);
    return parseJson(status.runInfo.at(-1)?.info || "null");
  }
}
