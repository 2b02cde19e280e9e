/** The worker's conversation with its servers, carried on through any number of streams. */

import type { Endpoint } from "../client/endpoint.js";
import { type Code, DuelineError } from "../errors.js";
import type { SubscribeResponse } from "../gen/dueline/v1/service_pb.js";
import type { Worker as Declaration } from "../gen/dueline/v1/worker_pb.js";
import { firstWithin, Latch, pauseAfter } from "../waiting.js";
import type { Outbox, Warn } from "./outbox.js";
import type { Runner } from "./runner.js";
import { type Request, Stream, type StreamUser } from "./stream.js";

// Another stream would be refused in the same way.
const FATAL: readonly Code[] = ["UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT"];

// Two heartbeats in a row may go missing without losing a lease.
const HEARTBEATS_PER_LEASE = 3;
// A stream that breaks sooner counts as another failure, so that pauses keep growing.
const STEADY_AFTER_MS = 1_000;

// A heartbeat for no run. Unlike an empty message, it is answered only after all earlier commits.
const MARKER = { runId: "00000000-0000-0000-0000-000000000000", leaseToken: "0" };

export class Subscription implements StreamUser {
  #stream: Stream | undefined;
  #closed = false;
  #pause: Latch | undefined;
  #declared = false;
  #drainSent = false;
  #markerDue = false;
  #marker: Latch | undefined;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly declaration: Declaration,
    private readonly keepaliveMs: number,
    private readonly runner: Runner,
    private readonly outbox: Outbox,
    private readonly warn: Warn,
  ) {
    outbox.onNews = () => this.#stream?.wake();
  }

  /** Resolves when it is closed, or with the error of a server that refused the worker. */
  async keepOpen(): Promise<DuelineError | undefined> {
    const addresses = this.endpoint.addresses.length;
    let failures = 0;
    for (let turn = 0; !this.#closed; turn++) {
      const link = this.endpoint.open(turn);
      const stream = new Stream(link, this.keepaliveMs, this);
      const error = await this.#serve(stream);
      if (FATAL.includes(error.code)) {
        const message = `${link.address} refused this worker: ${error.message}`;
        return new DuelineError(error.code, message);
      }
      if (this.#closed) break;
      if (stream.connectedAt !== undefined) {
        // Whatever cut this stream may have silently cut the handlers' connection too.
        this.runner.connection.moveTo(turn + 1);
        if (performance.now() - stream.connectedAt > STEADY_AFTER_MS) failures = 0;
      }
      // One warning for each address is enough for an outage.
      if (++failures <= addresses) this.warn(`No stream, and trying again: ${error.message}`);
      this.#pause = new Latch();
      await firstWithin(pauseAfter(failures, addresses), this.#pause.opened);
    }
    return undefined;
  }

  drain(): void {
    this.runner.draining = true;
    this.#stream?.wake();
  }

  /** Resolves when every run sent before the drain has arrived and every result is stored. */
  async flush(): Promise<void> {
    // Runs leased in the same commit as the first marker's answer can still follow it.
    for (let round = 0; round < 2 && this.#stream; round++) {
      this.#marker = new Latch();
      this.#markerDue = true;
      this.#stream.wake();
      await this.#marker.opened;
    }
    await this.outbox.untilAcknowledged();
  }

  close(): void {
    this.#closed = true;
    this.#stream?.close("the worker has stopped");
    this.#pause?.open();
  }

  next(): Request | undefined {
    const drain = this.runner.draining;
    if (!this.#declared) {
      this.outbox.resend();
      this.outbox.renew(this.runner.held.values());
    } else if (this.outbox.isEmpty && drain === this.#drainSent) {
      if (!this.#markerDue) return undefined;
      this.#markerDue = false;
      return { leases: [MARKER] };
    }
    const worker = this.#declared ? undefined : this.declaration;
    this.#declared = true;
    this.#drainSent = drain;
    return { worker, drain, ...this.outbox.take() };
  }

  receive({ runs, acks, leases }: SubscribeResponse): void {
    if (runs.length) this.runner.start(runs);
    if (acks.length) this.outbox.acknowledge(acks);
    this.runner.heed(leases);
    for (const { runId, held } of leases) {
      if (runId === MARKER.runId) this.#marker?.open();
      // After a lease runs out, the server sends no runs until it hears from the worker.
      else if (!held) this.#stream?.probe();
    }
  }

  async #serve(stream: Stream): Promise<DuelineError> {
    this.#stream = stream;
    this.#declared = false;
    stream.wake();
    const heartbeats = setInterval(
      () => this.outbox.renew(this.runner.held.values()),
      Number(this.declaration.leaseMs) / HEARTBEATS_PER_LEASE,
    );
    const error = await stream.ended;
    clearInterval(heartbeats);
    this.#stream = undefined;
    this.#marker?.open();
    return error;
  }
}
