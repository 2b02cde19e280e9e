/** Holds the runs that arrive until they may start. The server decides how many to send ahead. */

import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import type { LeaseStatus } from "../gen/dueline/v1/worker_pb.js";
import type { Runner } from "./runner.js";
import type { SendQueue } from "./send-queue.js";
import { CANCELLED, type TryResult } from "./try-result.js";

// The server adds this much to the lease and the timeout of a run that it sends ahead. So a run
// needs no heartbeat while it waits.
const MAX_WAIT_MS = 1_000;

const NOT_STARTED: TryResult = {
  outcome: Outcome.RELEASED,
  info: JSON.stringify({ message: "it was sent ahead, and not started" }),
};

/** Stands between the stream and the runner, unless prefetch is off. */
export class Prefetcher {
  /** By lease token, oldest first. */
  readonly #waiting = new Map<string, { run: JobPayload; overdueAt: number }>();
  /** The weight of each try that has started, by its lease token. */
  readonly #running = new Map<string, number>();
  #room: number;
  #startDue = false;
  #overdueTimer: NodeJS.Timeout | undefined;

  constructor(
    capacity: number,
    private readonly runner: Runner,
    private readonly sendQueue: SendQueue,
  ) {
    this.#room = capacity;
    runner.onRoom = (leaseToken) => this.#tryEnded(leaseToken);
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  receive(runs: JobPayload[], leases: LeaseStatus[]): void {
    const overdueAt = performance.now() + MAX_WAIT_MS;
    for (const run of runs) this.#waiting.set(run.leaseToken, { run, overdueAt });
    this.#dropEnded(leases);
    this.startWaiting();
  }

  /** Starts the runs that fit, in order, and hands back those that may wait no longer. */
  startWaiting(): void {
    this.#startDue = false;
    if (this.runner.draining) this.handBackAll();
    const now = performance.now();
    const starting: JobPayload[] = [];
    for (const [leaseToken, { run, overdueAt }] of this.#waiting) {
      if (now < overdueAt && run.weight > this.#room) {
        this.#overdueTimer ??= setTimeout(() => this.#checkOverdue(), overdueAt - now).unref();
        break;
      }
      this.#waiting.delete(leaseToken);
      if (now < overdueAt) {
        this.#room -= run.weight;
        this.#running.set(leaseToken, run.weight);
        starting.push(run);
      } else {
        this.sendQueue.addResult(run, NOT_STARTED);
      }
    }
    if (starting.length) this.runner.start(starting);
  }

  handBackAll(): void {
    for (const { run } of this.#waiting.values()) this.sendQueue.addResult(run, NOT_STARTED);
    this.#waiting.clear();
  }

  #dropEnded(leases: readonly LeaseStatus[]): void {
    for (const { leaseToken, held, cancelRequested } of leases) {
      const waiting = this.#waiting.get(leaseToken);
      if (!waiting || (held && !cancelRequested)) continue;
      this.#waiting.delete(leaseToken);
      if (held) this.sendQueue.addResult(waiting.run, CANCELLED);
    }
  }

  #checkOverdue(): void {
    this.#overdueTimer = undefined;
    this.startWaiting();
  }

  #tryEnded(leaseToken: string): void {
    this.#room += this.#running.get(leaseToken) ?? 0;
    this.#running.delete(leaseToken);
    this.#startSoon();
  }

  /** Not in a microtask, where handlers that never wait would keep results from being sent. */
  #startSoon(): void {
    if (this.#startDue || !this.#waiting.size) return;
    this.#startDue = true;
    setImmediate(() => this.startWaiting());
  }
}
