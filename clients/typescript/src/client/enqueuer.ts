/**
 * Merges concurrent single enqueues into one call, with no timer. A call costs far more than a run
 * in it, so one is in flight at a time, and whatever arrives meanwhile goes in the next.
 */

import { setImmediate as nextTurn } from "node:timers/promises";
import { DuelineError, isOutage } from "../errors.js";
import type { EnqueuedRun } from "../gen/dueline/v1/payload_pb.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import type { CallOptions, Connection } from "./connection.js";
import { codeName } from "./endpoint.js";
import { Handle, type RunHandle } from "./handle.js";
import { countThatFit, type EncodedRun, encodeRequest } from "./new-run.js";

// A merged call has the deadline of its oldest run, but at least this long, so that it can succeed.
const SHORTEST_CALL_MS = 1_000;

interface Waiting extends EncodedRun {
  readonly deadline: number;
  readonly settle: (outcome: RunHandle | Promise<never>) => void;
}

export class Enqueuer {
  readonly #connection: Connection;
  readonly #waiting: Waiting[] = [];
  #sending: Promise<void> | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  add<Result>({ bytes, freshId }: EncodedRun): Promise<RunHandle<Result>> {
    return new Promise<RunHandle>((settle) => {
      const deadline = performance.now() + this.#connection.timeoutMs;
      this.#waiting.push({ bytes, freshId, deadline, settle });
      this.#sending ??= this.#sendAll();
    }) as Promise<RunHandle<Result>>;
  }

  /** Resolves once every run added so far has been stored or has failed. */
  async flush(): Promise<void> {
    await this.#sending;
  }

  /** One call. Only with `independent` can it hold the errors of refused runs. */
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
    // A match on an id chosen just now is this very call, repeated after a lost reply.
    return new Handle(this.#connection, answer.id, answer.duplicate && answer.id !== run.freshId);
  }

  async #sendAll(): Promise<void> {
    for (;;) {
      // Lets the callers of this turn of the event loop, and those just answered, join the call.
      await nextTurn();
      const oldest = this.#waiting[0];
      if (!oldest) break;
      const soonest = performance.now() + Math.min(this.#connection.timeoutMs, SHORTEST_CALL_MS);
      const batch = this.#waiting.splice(0, countThatFit(this.#waiting));
      await this.#settle(batch, Math.max(oldest.deadline, soonest));
    }
    this.#sending = undefined;
  }

  async #settle(batch: Waiting[], deadline: number): Promise<void> {
    try {
      const timeoutMs = deadline - performance.now();
      const outcomes = await this.send(batch, true, { timeoutMs });
      for (const [index, outcome] of outcomes.entries()) {
        batch[index]?.settle(outcome instanceof DuelineError ? Promise.reject(outcome) : outcome);
      }
    } catch (error) {
      // A run with time left goes back to the front of the line.
      const again: Waiting[] = [];
      for (const run of batch) {
        if (isOutage(error) && run.deadline > deadline) again.push(run);
        else run.settle(Promise.reject(error));
      }
      this.#waiting.unshift(...again);
    }
  }
}
