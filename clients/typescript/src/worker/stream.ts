/** One Subscribe call, on a connection of its own: with batched writes and a keepalive. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ClientDuplexStream, StatusObject } from "@grpc/grpc-js";
import { Condition, firstWithin } from "../async.js";
import type { Channel } from "../client/channel.js";
import { isReset, translate } from "../client/endpoint.js";
import { checkVersion } from "../client/version-check.js";
import { asBuffer, decoderOf, encode, pathOf } from "../client/wire.js";
import { DuelineError } from "../errors.js";
import {
  SchedulerService,
  SubscribeRequestSchema,
  type SubscribeResponse,
} from "../gen/dueline/v1/service_pb.js";
import type { StreamBudget } from "./stream-budget.js";

// However short the keepalive, a busy server gets this long to answer.
const MIN_RESPONSE_TIMEOUT_MS = 2_000;
const MAX_WRITE_WAIT_MS = 20;

// The barrier is a heartbeat for no run. Unlike an empty message, it is answered only after all
// earlier commits.
const BARRIER = { runId: "00000000-0000-0000-0000-000000000000", leaseToken: "0" };

export type Request = MessageInitShape<typeof SubscribeRequestSchema>;

export interface StreamDelegate {
  /** The next message to send, if there is one. */
  next(budget: StreamBudget): Request | undefined;
  receive(response: SubscribeResponse): void;
}

export class Stream {
  /** Resolves with why it ended, or with nothing if it is making way for another. */
  readonly ended: Promise<DuelineError | undefined>;
  wasReset = false;
  /** When the server first answered, on the monotonic clock. */
  connectedAt: number | undefined;
  readonly #call: ClientDuplexStream<Uint8Array, SubscribeResponse>;
  #resolveEnded!: (why: DuelineError | undefined) => void;
  #closed = false;
  /** It starts true, so that nothing is written until the server's version is checked. */
  #writing = true;
  #pingDue = false;
  /** What to call once the next message has been written. */
  #afterNextWrite: (() => void)[] = [];
  /** Barriers go one at a time, until as many have been sent as are wanted. */
  readonly #barriers = { wanted: 0, sent: 0, answered: 0 };
  readonly #barrierAnswered = new Condition();
  #receivedAt = -Infinity;
  #pingedAt = performance.now();
  #watchdog: NodeJS.Timeout | undefined;

  constructor(
    private readonly channel: Channel,
    private readonly keepaliveMs: number,
    private readonly budget: StreamBudget,
    private readonly delegate: StreamDelegate,
  ) {
    this.ended = new Promise((resolve) => {
      this.#resolveEnded = resolve;
    });
    const method = SchedulerService.method.subscribe;
    this.#call = channel.client.makeBidiStreamRequest(
      pathOf(method),
      asBuffer,
      decoderOf(method.output),
      channel.metadata,
    );
    this.#call.on("data", (response: SubscribeResponse) => this.#receive(response));
    // The status event has the cause, but an error with no listener would end the process.
    this.#call.on("error", () => {});
    // The stream ends a turn later, so that messages which came with the status are read first.
    this.#call.on("status", (status: StatusObject) => {
      this.wasReset = isReset(status);
      setImmediate(() =>
        status.code
          ? this.#end(translate(status, channel.address))
          : this.close("the server ended the stream"),
      );
    });
    this.#monitor();
    checkVersion(channel).then(
      () => this.#write(),
      (why) => this.#end(why),
    );
  }

  /** Asks for the next message in the next turn of the event loop, so that results are batched. */
  wake(): void {
    if (this.#writing) return;
    this.#writing = true;
    setImmediate(() => this.#write());
  }

  /** Resolves when the next message is on its way, or after a short time in any case. */
  async untilNextWritten(): Promise<void> {
    this.wake();
    const written = new Promise<void>((resolve) => this.#afterNextWrite.push(resolve));
    await firstWithin(MAX_WRITE_WAIT_MS, written);
  }

  /** Resolves when the runs leased so far have arrived, or the stream has ended. */
  untilNoRunsInTransit(): Promise<void> {
    // Runs leased in the same commit as the first barrier's answer can still follow it.
    const wanted = this.#barriers.sent + 2;
    this.#barriers.wanted = wanted;
    this.wake();
    return this.#barrierAnswered.until(() => this.#closed || this.#barriers.answered >= wanted);
  }

  close(why: string): void {
    this.#end(new DuelineError("UNAVAILABLE", `${this.channel.address}: ${why}`));
  }

  /** Sends an empty message, which the server answers. */
  #ping(): void {
    this.#pingDue = true;
    this.wake();
  }

  #end(why: DuelineError | undefined): void {
    if (this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#watchdog);
    this.#call.cancel();
    this.channel.close();
    this.#barrierAnswered.notify();
    this.#resolveEnded(why);
  }

  #receive(response: SubscribeResponse): void {
    if (this.#closed) return;
    this.#receivedAt = performance.now();
    this.connectedAt ??= this.#receivedAt;
    this.delegate.receive(response);
    if (response.replyWanted) this.#ping();
    for (const { runId, held } of response.leases) {
      if (runId === BARRIER.runId) {
        this.#barriers.answered++;
        this.#barrierAnswered.notify();
        this.wake();
      } else if (!held) {
        // After a lease runs out, the server sends no runs until it hears from the worker.
        this.#ping();
      }
    }
  }

  #write(): void {
    if (this.#closed) return;
    const request = this.delegate.next(this.budget) ?? this.#nextOwnRequest();
    if (!request) {
      this.#writing = false;
      return;
    }
    const message = encode(SubscribeRequestSchema, request);
    if (this.budget.spend(message)) void this.#afterBudgetSpent();
    const waiters = this.#afterNextWrite.splice(0);
    this.#call.write(message, () =>
      setImmediate(() => {
        for (const resolve of waiters) resolve();
        this.#write();
      }),
    );
  }

  #nextOwnRequest(): Request | undefined {
    const { wanted, sent, answered } = this.#barriers;
    if (sent < wanted && sent === answered) {
      this.#barriers.sent++;
      return { leases: [BARRIER] };
    }
    if (!this.#pingDue) return undefined;
    this.#pingDue = false;
    return {};
  }

  /** Makes way for another stream if a proxy is known to limit it, and otherwise goes on. */
  async #afterBudgetSpent(): Promise<void> {
    // Either way no run is in transit afterwards, so a cut would strand none.
    await this.untilNoRunsInTransit();
    if (this.budget.isExhausted) {
      this.#end(undefined);
    } else {
      this.budget.lift();
      this.wake();
    }
  }

  /** Pings an idle stream, which keeps proxies from closing it and detects a dead one. */
  #monitor(): void {
    if (this.#closed) return;
    const now = performance.now();
    const responseTimeoutMs = Math.max(this.keepaliveMs, MIN_RESPONSE_TIMEOUT_MS);
    if (this.#receivedAt >= this.#pingedAt && now - this.#receivedAt >= this.keepaliveMs) {
      this.#pingedAt = now;
      this.#ping();
    }
    const unanswered = this.#receivedAt < this.#pingedAt;
    const leftMs =
      (unanswered ? this.#pingedAt + responseTimeoutMs : this.#receivedAt + this.keepaliveMs) - now;
    if (unanswered && leftMs <= 0) {
      this.close(`no answer in ${responseTimeoutMs} ms`);
      return;
    }
    // Timers fire before sockets are read, so after a busy spell the answer may be waiting there.
    const monitorAfterReading = () => setImmediate(() => this.#monitor());
    this.#watchdog = setTimeout(monitorAfterReading, Math.min(leftMs, this.keepaliveMs));
  }
}
