/** The worker: its settings, its handlers, and its life from start to drain. */

import { hostname } from "node:os";
import { create } from "@bufbuild/protobuf";
import { firstWithin, Latch } from "../async.js";
import { Connection, DEFAULT_TIMEOUT_MS } from "../client/connection.js";
import { type ConnectionOptions, Endpoint } from "../client/endpoint.js";
import { policyOf, type RetryOptions } from "../client/new-run.js";
import { encode } from "../client/wire.js";
import { warnOnConsole } from "../console.js";
import { DuelineError, invalid } from "../errors.js";
import {
  type Worker as Registration,
  TaskDeclarationSchema,
  WorkerSchema,
} from "../gen/dueline/v1/worker_pb.js";
import type { JobType } from "../job-type.js";
import { inRange, MAX_DELAY_MS, MAX_TIMER_MS, refuseUnknown, wholeMs } from "../limits.js";
import type { Receivable, Returnable } from "../value-types.js";
import { type BatchHandler, type BatchOptions, checkedBatch, RegisteredBatch } from "./batch.js";
import {
  type Handler,
  jsonHandler,
  type RawHandler,
  type RegisteredHandler,
  rawHandler,
} from "./handlers.js";
import { ANY_TYPE, Runner } from "./runner.js";
import { SendQueue, type Warn } from "./send-queue.js";
import { Subscription } from "./subscription.js";

// After the grace period, a drain waits for stopped handlers to clean up, and then for the last
// results to be stored. With the default grace, all three fit
// in the 30 s that Kubernetes allows.
const CLEANUP_MS = 2_000;
const FLUSH_MS = 5_000;

// The most that the field holds, which leaves the amount to the server.
const ANY_PREFETCH = 2 ** 31 - 1;

const EXIT_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export interface WorkerOptions extends ConnectionOptions {
  /** Served in this order. Default: `["default"]`. */
  queues?: readonly string[];
  /** Most total weight of the runs held at once; a run weighs 1 by default. Default 1. */
  capacity?: number;
  /**
   * Most weight of runs to hold unstarted, beyond the capacity, so that a freed handler need not
   * wait for the server; 0 for none. Default: what it will soon start.
   */
  prefetch?: number;
  /** A label for people. Default: the host's name and the process id. */
  workerId?: string;
  /** Lets it take runs that ask for this region. */
  region?: string;
  /** Lets it take runs whose placement asks for these. */
  labels?: Record<string, string>;
  /** How long the server waits for a silent worker; 1,000 to 3,600,000. Default 30,000. */
  leaseMs?: number;
  /** How long a stopping worker waits for its handlers and their results. Default 20,000. */
  graceMs?: number;
  /** Quiet before it checks the stream, and then its wait for an answer. Default 10,000. */
  keepaliveMs?: number;
  /**
   * Lets data that does not fit its handler wait for a newer worker. For this long after such a run
   * first did not fit, it is snoozed for a few seconds at no cost; see `DataMismatch`. Default 300,000.
   */
  deployWindowMs?: number;
  /** Told of failed tries and broken streams; it must not throw. Default: `console.warn`. */
  onWarning?: (message: string, cause?: unknown) => void;
}

export interface HandlerOptions {
  /** With it, the worker is not given runs of jobs that recorded another. */
  sigHash?: string;
  /** Each field applies to the runs of this type that name none, however they were enqueued. */
  retryPolicy?: RetryOptions;
  /** Hard limit on one try, for the runs that name none. */
  timeoutMs?: number;
}

export interface WorkerRunOptions {
  /** Begins the drain, as `stop()` does. */
  signal?: AbortSignal;
  /** Whether SIGTERM and SIGINT begin the drain, and a second one ends the grace. Default true. */
  handleSignals?: boolean;
}

/** Takes runs from a server and calls your handlers. Delivery is at least once. */
export class Worker {
  readonly #endpoint: Endpoint;
  readonly #registration: Registration;
  readonly #graceMs: number;
  readonly #keepaliveMs: number;
  readonly #deployWindowMs: bigint | undefined;
  readonly #warn: Warn;
  readonly #handlers = new Map<string, RegisteredHandler | RegisteredBatch>();
  readonly #sigHashes = new Map<string, string>();
  readonly #stopping = new Latch();
  readonly #graceSkipped = new Latch();
  #subscription: Subscription | undefined;
  #stopAsked = false;
  #started = false;

  /** Connects only when it is run. */
  constructor({
    queues = ["default"],
    capacity = 1,
    prefetch = ANY_PREFETCH,
    workerId = `${hostname()}-${process.pid}`,
    region,
    labels,
    leaseMs = 30_000,
    graceMs = 20_000,
    keepaliveMs = 10_000,
    deployWindowMs,
    onWarning = warnOnConsole,
    ...connection
  }: WorkerOptions = {}) {
    this.#endpoint = new Endpoint(connection);
    if (!Array.isArray(queues) || !queues.length) {
      throw invalid("queues", "must be an array of at least one name");
    }
    this.#registration = create(WorkerSchema, {
      workerId,
      queues: [...queues],
      capacity: inRange("capacity", capacity, 1, Infinity),
      prefetch: inRange("prefetch", prefetch, 0, Infinity),
      autoPrefetch: true,
      region,
      labels: { ...labels },
      leaseMs: BigInt(Math.ceil(inRange("leaseMs", leaseMs, 1_000, 3_600_000))),
    });
    // Refuses now what could never be sent.
    encode(WorkerSchema, this.#registration);
    this.#graceMs = Math.min(inRange("graceMs", graceMs, 0, Infinity), MAX_TIMER_MS);
    this.#keepaliveMs = inRange("keepaliveMs", keepaliveMs, 1, MAX_TIMER_MS);
    this.#deployWindowMs = wholeMs(
      "deployWindowMs",
      deployWindowMs && Math.min(deployWindowMs, MAX_DELAY_MS),
    );
    this.#warn = onWarning;
  }

  /**
   * Registers a handler, which gets the run's data parsed as JSON and whose result is stored as
   * JSON. The data is not checked against its type. Returns the name with its types, for `enqueue`.
   */
  handle<Data, Result>(
    jobType: JobType<Data, Result>,
    handler: Handler<Data, Result> & NoInfer<Receivable<Data> & Returnable<Result>>,
    options: HandlerOptions = {},
  ): JobType<Data, Result> {
    this.#register(named(jobType), handler, jsonHandler(handler), options);
    return jobType;
  }

  /**
   * Registers a handler that is called with the data of many runs at once. Callers enqueue ordinary
   * runs, and each keeps its own lease, retries, limits, cancel and result. A batch has one tenant,
   * and takes one place of the capacity.
   */
  handleBatch<Data, Result>(
    jobType: JobType<Data, Result>,
    handler: BatchHandler<Data, Result> &
      NoInfer<Receivable<Data> & Returnable<Exclude<Result, Error>>>,
    { size, waitMs, ...options }: BatchOptions & HandlerOptions,
  ): JobType<Data, Exclude<Result, Error>> {
    const batch = checkedBatch(size, waitMs);
    this.#register(named(jobType), handler, new RegisteredBatch(handler), options, batch);
    this.#registration.prefetch = 0;
    return jobType as string;
  }

  /**
   * Registers a handler that reads `ctx.data` itself, and whose text is stored as it is. With null
   * as the type, it takes every type that has no other handler.
   */
  handleRaw(jobType: string | null, handler: RawHandler, options: HandlerOptions = {}): void {
    if (jobType === null && Object.keys(options).length) {
      throw invalid("jobType", "must be a name for the handler to have options");
    }
    const name = jobType === null ? ANY_TYPE : named(jobType);
    this.#register(name, handler, rawHandler(handler), options);
  }

  /**
   * Works until it is stopped, and then drains. It waits out any outage, and rejects only if a
   * server refuses its token or its settings, or is older than the SDK. A worker runs once.
   */
  async run({ signal, handleSignals = true }: WorkerRunOptions = {}): Promise<void> {
    this.#refuseIfStarted("it runs only once");
    if (!this.#handlers.size) throw invalid("worker", "has no handlers");
    this.#started = true;
    if (this.#stopAsked || signal?.aborted) return;
    const stop = () => this.stop();
    const escalate = () => (this.#stopAsked ? this.#graceSkipped.open() : this.stop());
    signal?.addEventListener("abort", stop);
    if (handleSignals) for (const name of EXIT_SIGNALS) process.on(name, escalate);
    try {
      await this.#work();
    } finally {
      signal?.removeEventListener("abort", stop);
      for (const name of EXIT_SIGNALS) process.off(name, escalate);
    }
  }

  /** Whether it is connected to a server and takes runs, as a readiness probe would ask. */
  get isReady(): boolean {
    return !this.#stopAsked && (this.#subscription?.isConnected ?? false);
  }

  /** Begins the drain and returns at once; `run()` resolves when it is over. */
  stop(): void {
    this.#stopAsked = true;
    this.#stopping.open();
  }

  #register(
    jobType: string,
    handler: unknown,
    registered: RegisteredHandler | RegisteredBatch,
    { sigHash, retryPolicy, timeoutMs, ...unknown }: HandlerOptions,
    batch?: ReturnType<typeof checkedBatch>,
  ): void {
    refuseUnknown(unknown);
    this.#refuseIfStarted("register handlers first");
    const field = jobType || "any type";
    if (typeof handler !== "function") throw invalid(field, "its handler must be a function");
    if (this.#handlers.has(jobType)) throw invalid(field, "already has a handler");
    if (retryPolicy || timeoutMs || batch) {
      this.#registration.tasks[jobType] = create(TaskDeclarationSchema, {
        retryPolicy: retryPolicy && policyOf(retryPolicy),
        timeoutMs: wholeMs("timeoutMs", timeoutMs),
        ...batch,
      });
      encode(TaskDeclarationSchema, this.#registration.tasks[jobType]);
    }
    if (sigHash) this.#sigHashes.set(jobType, String(sigHash));
    this.#handlers.set(jobType, registered);
  }

  #refuseIfStarted(rule: string): void {
    if (!this.#started) return;
    throw new DuelineError("FAILED_PRECONDITION", `the worker has been started; ${rule}`);
  }

  async #work(): Promise<void> {
    const registration = {
      ...this.#registration,
      jobTypes: this.#handlers.has(ANY_TYPE) ? [] : [...this.#handlers.keys()],
      scriptSigHashes: Object.fromEntries(this.#sigHashes),
    };
    const endpoint = this.#endpoint;
    const warn = this.#warn;
    const connection = new Connection(endpoint, DEFAULT_TIMEOUT_MS, true);
    const sendQueue = new SendQueue(warn);
    const runner = new Runner(connection, this.#handlers, sendQueue, this.#deployWindowMs, warn);
    const keepaliveMs = this.#keepaliveMs;
    const subscription = new Subscription(
      endpoint,
      registration,
      keepaliveMs,
      runner,
      sendQueue,
      warn,
    );

    this.#subscription = subscription;
    const refused = subscription.keepOpen();
    await Promise.race([refused, this.#stopping.opened]);
    subscription.drain();
    // Results get the grace too, since a run whose result is lost is repeated.
    const settled = runner.untilNoneHeld().then(() => sendQueue.untilAcknowledged());
    await firstWithin(this.#graceMs, refused, settled, this.#graceSkipped.opened);
    await runner.stopAll(CLEANUP_MS);
    await firstWithin(
      FLUSH_MS,
      refused,
      Promise.all([subscription.flush(), runner.outputs.flush()]),
    );
    subscription.close();
    connection.close();

    if (sendQueue.unacknowledged) {
      warn(`${sendQueue.unacknowledged} results were not acknowledged; their runs may be repeated`);
    }
    const refusal = await refused;
    if (refusal) throw refusal;
  }
}

function named(jobType: string): string {
  if (typeof jobType === "string" && jobType) return jobType;
  throw invalid("jobType", "must be a name; for any type, use handleRaw(null, handler)");
}
