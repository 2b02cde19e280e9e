/** One Subscribe call, on a connection of its own: written in batches, probed and watched. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ClientDuplexStream, StatusObject } from "@grpc/grpc-js";
import { translate } from "../client/endpoint.js";
import type { Link } from "../client/link.js";
import { asBuffer, decoderOf, encode, pathOf } from "../client/wire.js";
import { DuelineError } from "../errors.js";
import {
  SchedulerService,
  type SubscribeRequestSchema,
  type SubscribeResponse,
} from "../gen/dueline/v1/service_pb.js";

// However short the keepalive, a busy server gets this long to answer.
const LEAST_PATIENCE_MS = 2_000;

export type Request = MessageInitShape<typeof SubscribeRequestSchema>;

export interface StreamUser {
  /** The next message to send, if there is one. */
  next(): Request | undefined;
  receive(response: SubscribeResponse): void;
}

export class Stream {
  /** Resolves with why it ended. */
  readonly ended: Promise<DuelineError>;
  /** When the server first answered, on the monotonic clock. */
  connectedAt: number | undefined;
  readonly #call: ClientDuplexStream<Request, SubscribeResponse>;
  #resolveEnded!: (why: DuelineError) => void;
  #over = false;
  #writing = false;
  #probeDue = false;
  #heardAt = -Infinity;
  #askedAt = performance.now();
  #watchdog: NodeJS.Timeout | undefined;

  constructor(
    private readonly link: Link,
    private readonly keepaliveMs: number,
    private readonly user: StreamUser,
  ) {
    this.ended = new Promise((resolve) => {
      this.#resolveEnded = resolve;
    });
    const method = SchedulerService.method.subscribe;
    this.#call = link.channel.makeBidiStreamRequest(
      pathOf(method),
      (request: Request) => asBuffer(encode(method.input, request)),
      decoderOf(method.output),
      link.metadata,
    );
    this.#call.on("data", (response: SubscribeResponse) => this.#receive(response));
    // The status says the same; an error with no listener would end the process.
    this.#call.on("error", () => {});
    // A turn later, so that messages which came with the status are read first.
    this.#call.on("status", (status: StatusObject) => {
      setImmediate(() =>
        status.code
          ? this.#end(translate(status, link.address))
          : this.close("the server ended the stream"),
      );
    });
    this.#watch();
  }

  /** Asks for the next message in the next turn of the event loop, so that results gather. */
  wake(): void {
    if (this.#writing) return;
    this.#writing = true;
    setImmediate(() => this.#write());
  }

  /** Sends an empty message, which the server answers. */
  probe(): void {
    this.#probeDue = true;
    this.wake();
  }

  close(why: string): void {
    this.#end(new DuelineError("UNAVAILABLE", `${this.link.address}: ${why}`));
  }

  #end(why: DuelineError): void {
    if (this.#over) return;
    this.#over = true;
    clearTimeout(this.#watchdog);
    this.#call.cancel();
    this.link.close();
    this.#resolveEnded(why);
  }

  #receive(response: SubscribeResponse): void {
    if (this.#over) return;
    this.#heardAt = performance.now();
    this.connectedAt ??= this.#heardAt;
    this.user.receive(response);
  }

  #write(): void {
    if (this.#over) return;
    let request = this.user.next();
    if (!request && this.#probeDue) {
      this.#probeDue = false;
      request = {};
    }
    if (request) this.#call.write(request, () => setImmediate(() => this.#write()));
    else this.#writing = false;
  }

  /** Probes a quiet stream, which keeps proxies from cutting it and shows up a dead one. */
  #watch(): void {
    if (this.#over) return;
    const now = performance.now();
    const patienceMs = Math.max(this.keepaliveMs, LEAST_PATIENCE_MS);
    if (this.#heardAt >= this.#askedAt && now - this.#heardAt >= this.keepaliveMs) {
      this.#askedAt = now;
      this.probe();
    }
    const unanswered = this.#heardAt < this.#askedAt;
    const leftMs =
      (unanswered ? this.#askedAt + patienceMs : this.#heardAt + this.keepaliveMs) - now;
    if (unanswered && leftMs <= 0) {
      this.close(`no answer in ${patienceMs} ms`);
      return;
    }
    // Timers fire before sockets are read, so after a busy spell the answer may be waiting there.
    const watchAfterReading = () => setImmediate(() => this.#watch());
    this.#watchdog = setTimeout(watchAfterReading, Math.min(leftMs, this.keepaliveMs));
  }
}
