import { randomUUID } from "node:crypto";
import { unlessAborted } from "../async.js";
import { warnOnConsole } from "../console.js";
import { invalid } from "../errors.js";
import type { PublishEventResponse } from "../gen/dueline/v1/service_pb.js";
import type { JobStatus } from "../gen/dueline/v1/status_pb.js";
import type { JobType } from "../job-type.js";
import { inRange, MAX_REQUEST_BYTES, refuseUnknown } from "../limits.js";
import type { PlainJson, Sendable } from "../value-types.js";
import type { EventKey } from "../worker/workflow/listening.js";
import { keyText, parseName, type StepName } from "../worker/workflow/names.js";
import { type CallOptions, Connection, DEFAULT_TIMEOUT_MS } from "./connection.js";
import { encodeRuns, withOriginals } from "./dependencies.js";
import { type ConnectionOptions, Endpoint } from "./endpoint.js";
import { EnqueueBatcher } from "./enqueue-batcher.js";
import { Handle, type RunHandle } from "./handle.js";
import { countThatFit, encodeRun, jsonOf, type NewRun, type RunOptions } from "./new-run.js";
import { PartlyEnqueued } from "./partly-enqueued.js";
import { type Rpcs, rpcsOn } from "./rpcs.js";

// A day, with any long poll added, is still within what a timer can hold.
const MAX_TIMEOUT_MS = 86_400_000;

export interface ClientOptions extends ConnectionOptions {
  /** For each call and all its retries. Default 30,000. */
  timeoutMs?: number;
  /** Told of the server's warnings about jobs that are saved. Default: `console.warn`. */
  onWarning?: (warning: string) => void;
}

export interface EnqueueOptions extends RunOptions {
  /** Stops waiting, and rejects with the signal's reason. The run may still be added. */
  signal?: AbortSignal;
}

export interface SignalOptions extends CallOptions {
  /** Choose it to make the call safe to repeat from another process. */
  signalId?: string;
}

export interface PublishOptions extends CallOptions {
  /** What it happened to, such as an order's number. Waits match it exactly. */
  key?: EventKey;
  /** Choose it to make the call safe to repeat from another process. */
  eventId?: string;
  tenantId?: bigint | number;
}

export interface RepeatOptions extends CallOptions {
  /** The first step or wait that runs again. Those stored before it are copied. Default: none is. */
  fromStep?: StepName;
}

/** Connects on first use, retries through outages, and fails over between its addresses. */
export class Client {
  /** Every unary call of the API, with the messages of service.proto. */
  readonly rpc: Rpcs;
  readonly #connection: Connection;
  readonly #batcher: EnqueueBatcher;

  constructor({
    timeoutMs = DEFAULT_TIMEOUT_MS,
    onWarning = warnOnConsole,
    ...connection
  }: ClientOptions = {}) {
    inRange("timeoutMs", timeoutMs, 1, MAX_TIMEOUT_MS);
    this.#connection = new Connection(new Endpoint(connection), timeoutMs);
    this.#batcher = new EnqueueBatcher(this.#connection);
    this.rpc = rpcsOn(this.#connection, onWarning);
  }

  /**
   * Adds a run, which is on disk when this resolves. `data` is sent as it is if it is text or
   * bytes, and otherwise as JSON. Calls made at the same time share one request, but each succeeds
   * or fails alone.
   */
  async enqueue<Data, Result>(
    jobType: JobType<Data, Result> & NoInfer<Sendable<Data> & PlainJson<Result>>,
    data?: NoInfer<Data>,
    { signal, ...options }: EnqueueOptions = {},
  ): Promise<RunHandle<Result>> {
    signal?.throwIfAborted();
    const run = encodeRun({ ...options, jobType, data });
    return unlessAborted(this.#batcher.add<Result>(run), signal);
  }

  /**
   * Adds runs in batches of up to 10,000 and 16 MiB, each all or nothing, and returns their handles
   * in order. If a later batch fails, it rejects with `PartlyEnqueued`, which has those stored.
   */
  async enqueueMany(
    runs: Iterable<NewRun>,
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<RunHandle[]> {
    const unsent = encodeRuns(runs);
    const originals = new Map<string, string>();
    const handles: RunHandle[] = [];
    try {
      while (unsent.length) {
        const batch = unsent.splice(0, countThatFit(unsent, MAX_REQUEST_BYTES));
        const linked = batch.map((run) => withOriginals(run, originals));
        const stored = (await this.#batcher.send(linked, false, { signal })) as RunHandle[];
        for (const [index, { id }] of batch.entries()) {
          if (stored[index]?.duplicate) originals.set(id, stored[index].id);
        }
        handles.push(...stored);
      }
    } catch (error) {
      throw handles.length ? new PartlyEnqueued(handles, error) : error;
    }
    return handles;
  }

  /**
   * Sends a run a signal, for its `waitForSignal` now or later. `data` always goes as JSON. Resolves
   * to false if the run had had a signal of this `signalId`, so that this one was dropped.
   */
  async signal(
    runId: string,
    name: string,
    data?: unknown,
    { signalId, ...options }: SignalOptions = {},
  ): Promise<boolean> {
    const dataJson = jsonOf("data", data);
    const request = { runId, name, dataJson, signalId: signalId || randomUUID() };
    const { duplicate } = await this.rpc.signalRun(request, options);
    // An id that the SDK chose can only match if this call was retried after a lost reply.
    return !(duplicate && signalId);
  }

  /**
   * Publishes an event, for the jobs that listen for it and for waits now or later. `data` always
   * goes as JSON. The reply has the `runIds` that it started, and is a `duplicate` if an event of
   * this name and key had this `eventId`.
   */
  async publish(
    name: string,
    data?: unknown,
    { key = "", eventId, tenantId, signal, timeoutMs, ...unknown }: PublishOptions = {},
  ): Promise<PublishEventResponse> {
    refuseUnknown(unknown);
    if (keyText(key) === undefined) throw invalid("key", "must be text or an integer");
    if (typeof tenantId === "number" && !Number.isSafeInteger(tenantId)) {
      throw invalid("tenantId", "must be a safe integer or a bigint");
    }
    const request = {
      name,
      key: String(key),
      dataJson: jsonOf("data", data),
      eventId: eventId || randomUUID(),
      tenantId: typeof tenantId === "number" ? BigInt(tenantId) : tenantId,
    };
    const reply = await this.rpc.publishEvent(request, { signal, timeoutMs });
    return { ...reply, duplicate: reply.duplicate && Boolean(eventId) };
  }

  /** Makes a new run with the type, data and options of a finished one. */
  async repeatRun(
    runId: string,
    { fromStep, signal, timeoutMs, ...unknown }: RepeatOptions = {},
  ): Promise<RunHandle> {
    refuseUnknown(unknown);
    const from = fromStep === undefined ? undefined : parseName(fromStep);
    const request = { runId, fromStep: from?.name, fromItem: from?.item };
    const { status } = await this.rpc.repeatRun(request, { signal, timeoutMs });
    return new Handle(this.#connection, (status as JobStatus).id, false);
  }

  /** Finishes the enqueues already begun, then ends any other calls and disconnects. */
  async close(): Promise<void> {
    await this.#batcher.flush();
    this.#connection.close();
  }
}
