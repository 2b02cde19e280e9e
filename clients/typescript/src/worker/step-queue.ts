/** The steps and waits that go to the server on the worker's stream, many to a message. */

import { encode } from "../client/wire.js";
import { type StepAck, type StepCall, StepCallSchema } from "../gen/dueline/v1/service_pb.js";
import { MAX_BATCH_ITEMS } from "../limits.js";

// A larger call gains little from the stream, and would hold up its heartbeats.
const MAX_CALL_BYTES = 32 * 1024;
const MAX_BYTES_PER_MESSAGE = 1024 * 1024;

interface Queued {
  readonly call: StepCall;
  readonly size: number;
  readonly resolve: (ack: StepAck | undefined) => void;
}

/** A call that it cannot get accepted, for whatever reason, is to be made as a unary call. */
export class StepQueue {
  #isConnected = false;
  #unsent: Queued[] = [];
  #unanswered: Queued[] = [];

  constructor(private readonly onSendReady: () => void) {}

  /** Throws INVALID_ARGUMENT for a call that cannot be encoded, which would end the stream. */
  send(call: StepCall): Promise<StepAck | undefined> | undefined {
    const size = encode(StepCallSchema, call).length;
    if (!this.#isConnected || size > MAX_CALL_BYTES) return undefined;
    this.onSendReady();
    return new Promise((resolve) => this.#unsent.push({ call, size, resolve }));
  }

  get hasUnsent(): boolean {
    return this.#unsent.length > 0;
  }

  get unacknowledgedBytes(): number {
    return this.#unanswered.reduce((sum, { size }) => sum + size, 0);
  }

  /** Removes calls until they have passed `room` bytes. */
  take(room: number): { steps: StepCall[]; bytes: number } {
    const steps: StepCall[] = [];
    let bytes = 0;
    for (const { call, size } of this.#unsent) {
      if (bytes >= Math.min(room, MAX_BYTES_PER_MESSAGE) || steps.length === MAX_BATCH_ITEMS) break;
      steps.push(call);
      bytes += size;
    }
    this.#unanswered.push(...this.#unsent.splice(0, steps.length));
    return { steps, bytes };
  }

  /** Takes the acks of each response. The first response shows that the stream works. */
  acknowledge(acks: readonly StepAck[]): void {
    this.#isConnected = true;
    for (const [index, { resolve }] of this.#unanswered.splice(0, acks.length).entries()) {
      resolve(acks[index]);
    }
  }

  streamEnded(): void {
    this.#isConnected = false;
    for (const { resolve } of [...this.#unanswered, ...this.#unsent]) resolve(undefined);
    this.#unsent = [];
    this.#unanswered = [];
  }
}
