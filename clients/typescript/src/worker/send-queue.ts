/** The heartbeats and results that a worker has yet to send, or that await an ack. */

import { Condition } from "../async.js";
import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import type { StepCall } from "../gen/dueline/v1/service_pb.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import type { ResultAck } from "../gen/dueline/v1/worker_pb.js";
import { MAX_BATCH_ITEMS, MAX_REQUEST_BYTES } from "../limits.js";
import type { Attempt } from "./attempt.js";
import { StepQueue } from "./step-queue.js";
import { type OutputMessage, outputBytes } from "./try-output.js";
import type { TryResult } from "./try-result.js";

// This leaves a quarter of a request for heartbeats and one more result.
const RESULT_BYTES_PER_MESSAGE = (MAX_REQUEST_BYTES * 3) / 4;
// A lease or a result takes at most this much beside its info.
const ITEM_BYTES = 80;

export type Warn = (message: string, cause?: unknown) => void;

interface Lease {
  readonly runId: string;
  readonly leaseToken: string;
}

type Report = Lease & TryResult & { readonly output: OutputMessage | undefined };

/** It outlives any one stream. Whatever is waiting goes in the next message. */
export class SendQueue {
  /** Called when there is something new to take. */
  onSendReady = (): void => {};
  readonly steps = new StepQueue(() => this.onSendReady());
  readonly #warn: Warn;
  readonly #unacknowledged = new Map<string, Report>();
  readonly #acknowledged = new Condition();
  #results: Report[] = [];
  #leases: Lease[] = [];

  constructor(warn: Warn) {
    this.#warn = warn;
  }

  hasMessage(room: number): boolean {
    return (
      this.#leases.length > 0 || ((this.#results.length > 0 || this.steps.hasUnsent) && room > 0)
    );
  }

  get unacknowledgedBytes(): number {
    return [...this.#unacknowledged.values()].reduce(
      (sum, report) => sum + sizeOf(report),
      this.steps.unacknowledgedBytes,
    );
  }

  get unacknowledged(): number {
    return this.#unacknowledged.size;
  }

  addResult({ id, leaseToken }: JobPayload, result: TryResult, output?: OutputMessage): void {
    const report = { runId: id, leaseToken, ...result, output };
    this.#unacknowledged.set(leaseToken, report);
    this.#results.push(report);
    this.onSendReady();
  }

  /** Queues heartbeats for these tries, in place of any that are still unsent. */
  addHeartbeats(attempts: Iterable<Attempt>): void {
    this.#leases = Array.from(attempts, (attempt) => attempt.lease);
    if (this.#leases.length) this.onSendReady();
  }

  /** Queues every held lease and unacknowledged result, as a new stream must repeat them. */
  startStream(held: Iterable<Attempt>): void {
    this.#results = [...this.#unacknowledged.values()];
    // A result may have to wait, and until it is stored its run must count against the capacity.
    const reported = this.#results.map(({ runId, leaseToken }) => ({ runId, leaseToken }));
    this.#leases = [...Array.from(held, (attempt) => attempt.lease), ...reported];
  }

  acknowledge(acks: readonly ResultAck[]): void {
    for (const { runId, leaseToken, accepted, reason } of acks) {
      const isLate = this.#unacknowledged.get(leaseToken)?.outcome === Outcome.TIMED_OUT;
      this.#unacknowledged.delete(leaseToken);
      if (!accepted && !isLate)
        this.#warn(`The result of run ${runId} was not accepted: ${reason}`);
    }
    this.#acknowledged.notify();
  }

  untilAcknowledged(): Promise<void> {
    return this.#acknowledged.until(() => !this.#unacknowledged.size);
  }

  /** Removes as much as one message may hold. Steps and results stop after `room` bytes. */
  take(room: number): { leases: Lease[]; steps: StepCall[]; results: Report[] } {
    const leases = this.#leases.splice(0, MAX_BATCH_ITEMS);
    const { steps, bytes } = this.steps.take(room);
    if (room <= bytes) return { leases, steps, results: [] };
    let count = 0;
    let left = Math.min(room - bytes - leases.length * ITEM_BYTES, RESULT_BYTES_PER_MESSAGE);
    for (const report of this.#results) {
      if ((count && left <= 0) || leases.length + count === MAX_BATCH_ITEMS) break;
      left -= sizeOf(report);
      count++;
    }
    return { leases, steps, results: this.#results.splice(0, count) };
  }
}

function sizeOf({ info, output }: Report): number {
  return ITEM_BYTES + Buffer.byteLength(info) + outputBytes(output);
}
