/** Sends one call, retrying it and failing over between addresses. */

import type { DescMessage, DescMethodUnary, MessageShape } from "@bufbuild/protobuf";
import { type ClientUnaryCall, connectivityState } from "@grpc/grpc-js";
import { firstWithin, retryDelayMs, sleep, unlessAborted } from "../async.js";
import { DuelineError, isOutage } from "../errors.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import type { Channel } from "./channel.js";
import { ChannelPool } from "./channel-pool.js";
import { type Endpoint, translate } from "./endpoint.js";
import { checkVersion, OlderServer } from "./version-check.js";
import { asBuffer, decoderOf, pathOf } from "./wire.js";

/** Longer than the 10 s in which a server reports storage trouble, so that a retry fits. */
export const DEFAULT_TIMEOUT_MS = 30_000;
// A host that does not answer must leave time to try the next address.
const CONNECT_TIMEOUT_MS = 5_000;
// How long after its wait a healthy server may answer a long poll.
const POLL_MARGIN_MS = 1_000;

export interface CallOptions {
  /** Stops waiting, and rejects with the signal's reason. A change may still be made. */
  signal?: AbortSignal;
  /** For the call and all its retries. Default: the client's. */
  timeoutMs?: number;
}

interface PollOptions extends CallOptions {
  /** How long the server may hold the call, where `timeoutMs` makes no allowance for that. */
  waitMs?: number;
  isLongPoll?: boolean;
}

type Method<Response extends DescMessage> = DescMethodUnary<DescMessage, Response>;

/** What makes calls: a connection, or the stand-in for a server that tests use. */
export type Caller = Pick<Connection, "call" | "timeoutMs">;

/** Connects on first use. Calls stay with the address that answers. */
export class Connection {
  readonly #endpoint: Endpoint;
  readonly #calls = new Set<ClientUnaryCall>();
  #pool: ChannelPool | undefined;
  #addressIndex = 0;
  #closed = false;

  constructor(
    endpoint: Endpoint,
    readonly timeoutMs: number,
    /** Whether an older server counts as an outage, as it must for a worker that holds runs. */
    private readonly waitsForUpgrade = false,
  ) {
    this.#endpoint = endpoint;
  }

  /** Makes a call. One that is not `repeatable` is tried again only if it cannot have been sent. */
  async call<Response extends DescMessage>(
    method: Method<Response>,
    request: Uint8Array,
    { signal, timeoutMs = this.timeoutMs, waitMs = 0, isLongPoll = false }: PollOptions,
    repeatable = true,
  ): Promise<MessageShape<Response>> {
    const startedAt = performance.now();
    const deadline = startedAt + timeoutMs;
    const left = () => deadline - performance.now();
    let outage: DuelineError | undefined;
    for (let failures = 1; ; failures++) {
      signal?.throwIfAborted();
      this.#refuseIfClosed();
      this.#pool ??= new ChannelPool(this.#endpoint, this.#addressIndex);
      const pool = this.#pool;
      const triedAt = performance.now();
      let sent = false;
      try {
        return await pool.use(isLongPoll, async (channel) => {
          if (method.name !== SchedulerService.method.getServerInfo.name) {
            await unlessAborted(this.#checkVersion(channel, left), signal);
          }
          const connecting = connect(channel, left());
          const isConnected = await unlessAborted(connecting, signal);
          channel.refuseIfClosed();
          sent = isConnected;
          return this.#send(channel, method, request, left(), signal);
        });
      } catch (error) {
        this.#refuseIfClosed();
        if (signal?.aborted || !isOutage(error)) throw error;
        const timedOut = error.code === "DEADLINE_EXCEEDED";
        const tookMs = performance.now() - triedAt;
        // The caller's deadline ended a long poll, which says nothing against the server.
        if (timedOut && sent && waitMs && tookMs < waitMs + POLL_MARGIN_MS) throw error;
        if (pool === this.#pool) this.moveTo(this.#addressIndex + 1);
        // If the earlier outage used most of the time, its error is the more useful one.
        if (timedOut) throw outage && tookMs < triedAt - startedAt ? outage : error;
        outage = error;
      }
      const delayMs = retryDelayMs(failures, this.#endpoint.addresses.length);
      if ((sent && !repeatable) || delayMs >= left()) throw outage;
      await sleep(delayMs, signal);
    }
  }

  /** Later calls go on a fresh connection, to the address at this index. */
  moveTo(addressIndex: number): void {
    this.#pool?.close();
    this.#pool = undefined;
    this.#addressIndex = addressIndex;
  }

  close(): void {
    this.#closed = true;
    for (const call of this.#calls) call.cancel();
    this.moveTo(0);
  }

  #refuseIfClosed(): void {
    if (this.#closed) throw new DuelineError("CANCELLED", "the client is closed");
  }

  async #checkVersion(channel: Channel, left: () => number): Promise<void> {
    if (channel.isVersionChecked) return;
    await connect(channel, left());
    try {
      await firstWithin(left(), checkVersion(channel));
    } catch (error) {
      const isPassing = this.waitsForUpgrade && error instanceof OlderServer;
      throw isPassing ? new DuelineError("UNAVAILABLE", error.message) : error;
    }
    if (!channel.isVersionChecked) {
      throw new DuelineError("DEADLINE_EXCEEDED", `${channel.address}: no answer in time`);
    }
  }

  async #send<Response extends DescMessage>(
    channel: Channel,
    method: Method<Response>,
    request: Uint8Array,
    timeoutMs: number,
    signal: AbortSignal | undefined,
  ): Promise<MessageShape<Response>> {
    let call!: ClientUnaryCall;
    const reply = new Promise<MessageShape<Response>>((resolve, reject) => {
      call = channel.client.makeUnaryRequest(
        pathOf(method),
        asBuffer,
        decoderOf(method.output),
        request,
        channel.metadata,
        { deadline: Date.now() + timeoutMs },
        (error, response) =>
          error
            ? reject(translate(error, channel.address))
            : resolve(response as MessageShape<Response>),
      );
    });
    this.#calls.add(call);
    channel.addCall();
    try {
      return await unlessAborted(reply, signal);
    } finally {
      this.#calls.delete(call);
      if (signal?.aborted) call.cancel();
      channel.endCall();
    }
  }
}

/** Whether the channel is up. If it is not, a call on it fails at once, and says why. */
async function connect({ address, client }: Channel, timeoutMs: number): Promise<boolean> {
  const channel = client.getChannel();
  const deadline = Date.now() + Math.min(timeoutMs, CONNECT_TIMEOUT_MS);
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
