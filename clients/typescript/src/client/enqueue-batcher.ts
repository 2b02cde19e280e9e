/**
 * Batches concurrent single enqueues into one call. A call costs far more than a run
 * in it, so one is in flight at a time, and whatever arrives meanwhile goes in the next.
 */

import { setImmediate as nextTurn } from "node:timers/promises";
import { DuelineError, isOutage } from "../errors.js";
import type { EnqueuedRun } from "../gen/dueline/v1/payload_pb.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import { GRPC_PREFIX_BYTES } from "../limits.js";
import type { CallOptions, Connection } from "./connection.js";
import { codeName } from "./endpoint.js";
import { Handle, type RunHandle } from "./handle.js";
import { countThatFit, type EncodedRun, encodeRequest } from "./new-run.js";
import { NGINX_BODY_BYTES } from "./proxies.js";

// A batched call has the deadline of its oldest run, but gets this long so that it can succeed.
const MIN_BATCH_TIMEOUT_MS = 1_000;
// Runs that would each pass a proxy's size limit must not fail for sharing a call.
const MAX_BATCH_BYTES = NGINX_BODY_BYTES - GRPC_PREFIX_BYTES;

interface PendingEnqueue extends EncodedRun {
  readonly deadline: number;
  readonly settle: (outcome: RunHandle | Promise<never>) => void;
}

export class EnqueueBatcher {
  readonly #connection: Connection;
  readonly #waiting: PendingEnqueue[] = [];
  #sending: Promise<void> | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  add<Result>({ bytes, generatedId, id }: EncodedRun): Promise<RunHandle<Result>> {
    return new Promise<RunHandle>((settle) => {
      const deadline = performance.now() + this.#connection.timeoutMs;
      this.#waiting.push({ bytes, generatedId, id, deadline, settle });
      this.#sending ??= this.#sendAll();
    }) as Promise<RunHandle<Result>>;
  }

  /** Resolves once every run added so far has been stored or has failed. */
  async flush(): Promise<void> {
    await this.#sending;
  }

  /** Makes one call. With `independent`, a refused run has an error in its place in the result. */
  async send(
    runs: readonly EncodedRun[],
    independent: boolean,
    options: CallOptions,
  ): Promise<(RunHandle | DuelineError)[]> {
    const request = encodeRequest(runs, independent);
    const response = await this.#connection.call(SchedulerService.method.enqueue, request, options);
    return runs.map((run, index) => this.#outcomeOf(run, response.runs[index] as EnqueuedRun));
  }

  #outcomeOf(run: EncodedRun, answer: EnqueuedRun): RunHandle | DuelineError {
    if (answer.error) return new DuelineError(codeName(answer.errorCode), answer.error);
    // An id that the SDK just generated can only match if this call was retried after a lost reply.
    return new Handle(
      this.#connection,
      answer.id,
      answer.duplicate && answer.id !== run.generatedId,
    );
  }

  async #sendAll(): Promise<void> {
    for (;;) {
      // Waiting a turn of the event loop lets more callers, and those just answered, join in.
      await nextTurn();
      const oldest = this.#waiting[0];
      if (!oldest) break;
      const soonest =
        performance.now() + Math.min(this.#connection.timeoutMs, MIN_BATCH_TIMEOUT_MS);
      const batch = this.#waiting.splice(0, countThatFit(this.#waiting, MAX_BATCH_BYTES));
      await this.#settle(batch, Math.max(oldest.deadline, soonest));
    }
    this.#sending = undefined;
  }

  async #settle(batch: PendingEnqueue[], deadline: number): Promise<void> {
    try {
      const timeoutMs = deadline - performance.now();
      const outcomes = await this.send(batch, true, { timeoutMs });
      for (const [index, outcome] of outcomes.entries()) {
        batch[index]?.settle(outcome instanceof DuelineError ? Promise.reject(outcome) : outcome);
      }
    } catch (error) {
      // A run with time left goes back to the front of the queue.
      const again: PendingEnqueue[] = [];
      for (const run of batch) {
        if (isOutage(error) && run.deadline > deadline) again.push(run);
        else run.settle(Promise.reject(error));
      }
      this.#waiting.unshift(...again);
    }
  }
}
