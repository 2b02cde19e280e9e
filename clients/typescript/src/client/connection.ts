/** Sends one call, retrying it and failing over between addresses. */

import type { DescMessage, DescMethodUnary, MessageShape } from "@bufbuild/protobuf";
import { type ClientUnaryCall, connectivityState } from "@grpc/grpc-js";
import { DuelineError, isOutage } from "../errors.js";
import { pauseAfter, sleep, unlessAborted } from "../waiting.js";
import { type Endpoint, translate } from "./endpoint.js";
import type { Link } from "./link.js";
import { asBuffer, decoderOf, pathOf } from "./wire.js";

/** Longer than the 10 s in which a server reports storage trouble, so that a retry fits. */
export const DEFAULT_TIMEOUT_MS = 30_000;
// A silent host must leave time to try the next.
const CONNECT_TIMEOUT_MS = 5_000;
// How long after its wait a healthy server may answer a long poll.
const POLL_LAG_MS = 1_000;

export interface CallOptions {
  /** Stops waiting, and rejects with the signal's reason. A change may still be made. */
  signal?: AbortSignal;
  /** For the call and all its retries. Default: the client's. */
  timeoutMs?: number;
}

interface PollOptions extends CallOptions {
  /** How long the server may hold the call, where `timeoutMs` makes no allowance for that. */
  waitMs?: number;
}

type Method<Response extends DescMessage> = DescMethodUnary<DescMessage, Response>;

/** One channel at a time, opened on first use. Calls stay with the address that answers. */
export class Connection {
  readonly #endpoint: Endpoint;
  readonly #calls = new Set<ClientUnaryCall>();
  #link: Link | undefined;
  #turn = 0;
  #closed = false;

  constructor(
    endpoint: Endpoint,
    readonly timeoutMs: number,
  ) {
    this.#endpoint = endpoint;
  }

  /** Makes a call. One that is not `repeatable` is tried again only if it cannot have been sent. */
  async call<Response extends DescMessage>(
    method: Method<Response>,
    request: Uint8Array,
    { signal, timeoutMs = this.timeoutMs, waitMs = 0 }: PollOptions,
    repeatable = true,
  ): Promise<MessageShape<Response>> {
    const startedAt = performance.now();
    const deadline = startedAt + timeoutMs;
    const left = () => deadline - performance.now();
    let outage: DuelineError | undefined;
    for (let failures = 1; ; failures++) {
      signal?.throwIfAborted();
      this.#refuseIfClosed();
      this.#link ??= this.#endpoint.open(this.#turn);
      const link = this.#link;
      const triedAt = performance.now();
      let sent = false;
      try {
        sent = await unlessAborted(connect(link, Math.min(left(), CONNECT_TIMEOUT_MS)), signal);
        return await this.#send(link, method, request, left(), signal);
      } catch (error) {
        this.#refuseIfClosed();
        if (signal?.aborted || !isOutage(error)) throw error;
        const ranOut = error.code === "DEADLINE_EXCEEDED";
        const tookMs = performance.now() - triedAt;
        // The server was asked to hold the call, so its silence is no fault.
        if (ranOut && sent && waitMs && tookMs < waitMs + POLL_LAG_MS) throw error;
        if (link === this.#link) this.moveTo(this.#turn + 1);
        // The outage that used up the time says more than the last short try does.
        if (ranOut) throw outage && tookMs < triedAt - startedAt ? outage : error;
        outage = error;
      }
      const pause = pauseAfter(failures, this.#endpoint.addresses.length);
      if ((sent && !repeatable) || pause >= left()) throw outage;
      await sleep(pause, signal);
    }
  }

  /** Later calls go on a fresh connection, to the address whose turn this is. */
  moveTo(turn: number): void {
    this.#link?.close();
    this.#link = undefined;
    this.#turn = turn;
  }

  close(): void {
    this.#closed = true;
    for (const call of this.#calls) call.cancel();
    this.moveTo(0);
  }

  #refuseIfClosed(): void {
    if (this.#closed) throw new DuelineError("CANCELLED", "the client is closed");
  }

  async #send<Response extends DescMessage>(
    link: Link,
    method: Method<Response>,
    request: Uint8Array,
    timeoutMs: number,
    signal: AbortSignal | undefined,
  ): Promise<MessageShape<Response>> {
    if (link !== this.#link) {
      throw new DuelineError("UNAVAILABLE", `${link.address}: the connection failed`);
    }
    let call!: ClientUnaryCall;
    const reply = new Promise<MessageShape<Response>>((resolve, reject) => {
      call = link.channel.makeUnaryRequest(
        pathOf(method),
        asBuffer,
        decoderOf(method.output),
        request,
        link.metadata,
        { deadline: Date.now() + timeoutMs },
        (error, response) =>
          error
            ? reject(translate(error, link.address))
            : resolve(response as MessageShape<Response>),
      );
    });
    this.#calls.add(call);
    link.addCall();
    try {
      return await unlessAborted(reply, signal);
    } finally {
      this.#calls.delete(call);
      if (signal?.aborted) call.cancel();
      link.endCall();
    }
  }
}

/** Whether the link is up. If it is not, a call on it fails at once, and says why. */
async function connect({ address, channel: client }: Link, timeoutMs: number): Promise<boolean> {
  const channel = client.getChannel();
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const state = channel.getConnectivityState(true);
    if (state !== connectivityState.IDLE && state !== connectivityState.CONNECTING) {
      return state === connectivityState.READY;
    }
    const late = await new Promise((resolve) => {
      channel.watchConnectivityState(state, deadline, resolve);
    });
    if (late) throw new DuelineError("UNAVAILABLE", `${address}: no answer to a connection`);
  }
}
