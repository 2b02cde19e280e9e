/** Keeps a stream to one of the servers open, and reconnects when it breaks. */

import { firstWithin, Latch, retryDelayMs } from "../async.js";
import type { Endpoint } from "../client/endpoint.js";
import { SIZE_LIMIT_REMEDY } from "../client/proxies.js";
import { OlderServer } from "../client/version-check.js";
import { type Code, DuelineError } from "../errors.js";
import type { SubscribeResponse } from "../gen/dueline/v1/service_pb.js";
import type { Worker as Registration } from "../gen/dueline/v1/worker_pb.js";
import { Prefetcher } from "./prefetcher.js";
import type { Runner } from "./runner.js";
import type { SendQueue, Warn } from "./send-queue.js";
import { type Request, Stream, type StreamDelegate } from "./stream.js";
import { StreamBudget } from "./stream-budget.js";

// Another stream would be refused in the same way.
const FATAL: readonly Code[] = ["UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT"];

// Two heartbeats in a row may go missing without losing a lease.
const HEARTBEATS_PER_LEASE = 3;
// A stream that breaks sooner counts as another failure, so that the backoff keeps growing.
const STABLE_STREAM_MS = 1_000;

export class Subscription implements StreamDelegate {
  /** It stays true while one stream is replaced by the next on purpose. */
  isConnected = false;
  readonly #prefetcher: Prefetcher | undefined;
  #stream: Stream | undefined;
  #closed = false;
  #backoff: Latch | undefined;
  #registered = false;
  #drainSent = false;
  #runsReceived = 0;
  #countDue = false;
  #learnedBudgetBytes: number | undefined;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly registration: Registration,
    private readonly keepaliveMs: number,
    private readonly runner: Runner,
    private readonly sendQueue: SendQueue,
    private readonly warn: Warn,
  ) {
    sendQueue.onSendReady = () => this.#stream?.wake();
    const { capacity, prefetch } = registration;
    if (prefetch) this.#prefetcher = new Prefetcher(capacity, runner, sendQueue);
    runner.announceStarts = async () => {
      this.#countDue = true;
      await this.#stream?.untilNextWritten();
    };
  }

  /** Resolves when it is closed, or with the error of a server that refused the worker. */
  async keepOpen(): Promise<DuelineError | undefined> {
    const addresses = this.endpoint.addresses.length;
    let failures = 0;
    let addressIndex = 0;
    let hasConnected = false;
    while (!this.#closed) {
      const channel = this.endpoint.open(addressIndex);
      const budget = new StreamBudget(this.#learnedBudgetBytes);
      const stream = new Stream(channel, this.keepaliveMs, budget, this);
      const error = await this.#serve(stream, budget);
      hasConnected ||= stream.connectedAt !== undefined;
      if (!error) {
        failures = 0;
        continue;
      }
      this.isConnected = false;
      // A proxy's passing 404 looks like an older server, and must not stop a worker that has runs.
      if (error instanceof OlderServer && !hasConnected) return error;
      if (FATAL.includes(error.code)) {
        const message = `${channel.address} refused this worker: ${error.message}`;
        return new DuelineError(error.code, message);
      }
      if (this.#closed) break;
      addressIndex++;
      if (stream.connectedAt !== undefined) {
        // Whatever cut this stream may have silently cut the handlers' connection too.
        this.runner.connection.moveTo(addressIndex);
        if (performance.now() - stream.connectedAt > STABLE_STREAM_MS) failures = 0;
      }
      // One warning for each address is enough for an outage, but a size limit needs a person.
      if (++failures <= addresses || error.code === "RESOURCE_EXHAUSTED") {
        this.warn(`No stream, and trying again: ${error.message}`);
      }
      this.#backoff = new Latch();
      await firstWithin(retryDelayMs(failures, addresses), this.#backoff.opened);
    }
    return undefined;
  }

  drain(): void {
    this.runner.draining = true;
    this.#prefetcher?.startWaiting();
    this.#stream?.wake();
  }

  /** Resolves when every run sent before the drain has arrived and every result is stored. */
  async flush(): Promise<void> {
    await this.#stream?.untilNoRunsInTransit();
    await this.sendQueue.untilAcknowledged();
  }

  close(): void {
    this.#closed = true;
    this.#stream?.close("the worker has stopped");
    this.#backoff?.open();
  }

  next(budget: StreamBudget): Request | undefined {
    const drain = this.runner.draining || budget.isExhausted;
    const isDue = this.#countDue || drain !== this.#drainSent;
    if (!this.#registered) this.sendQueue.startStream(this.runner.alive);
    else if (!isDue && !this.sendQueue.hasMessage(budget.room)) return undefined;
    this.#countDue = false;
    const runsStarted = BigInt(this.#runsReceived - (this.#prefetcher?.waiting ?? 0));
    const worker = this.#registered ? undefined : this.registration;
    this.#registered = true;
    this.#drainSent = drain;
    const { leases, steps, results } = this.sendQueue.take(budget.room);
    return {
      worker,
      drain,
      leases,
      steps,
      results,
      runsStarted,
    };
  }

  receive({ runs, acks, leases, warnings, stepAcks, recall }: SubscribeResponse): void {
    this.isConnected = true;
    this.sendQueue.steps.acknowledge(stepAcks);
    for (const warning of warnings) this.warn(warning);
    this.#runsReceived += runs.length;
    if (this.#prefetcher) this.#prefetcher.receive(runs, leases);
    else if (runs.length) this.runner.start(runs);
    if (recall) this.#prefetcher?.handBackAll();
    if (acks.length) this.sendQueue.acknowledge(acks);
    this.runner.handleLeaseStatuses(leases);
  }

  #learnFromReset(budget: StreamBudget): void {
    const learned = budget.afterReset(this.sendQueue.unacknowledgedBytes);
    if (learned === undefined) return;
    this.#learnedBudgetBytes = learned;
    const plan = `Opening a new one every ${Math.floor(learned / 1024)} KiB.`;
    this.warn(`A proxy cut the stream, and may limit its size; ${SIZE_LIMIT_REMEDY}. ${plan}`);
  }

  async #serve(stream: Stream, budget: StreamBudget): Promise<DuelineError | undefined> {
    this.#stream = stream;
    this.#registered = false;
    this.#runsReceived = 0;
    const heartbeats = setInterval(
      () => this.sendQueue.addHeartbeats(this.runner.alive),
      Number(this.registration.leaseMs) / HEARTBEATS_PER_LEASE,
    );
    const error = await stream.ended;
    clearInterval(heartbeats);
    this.#stream = undefined;
    if (error && stream.wasReset && !this.#closed) this.#learnFromReset(budget);
    this.sendQueue.steps.streamEnded();
    // The next stream would not know that the waiting runs are here.
    this.#prefetcher?.handBackAll();
    return error;
  }
}
