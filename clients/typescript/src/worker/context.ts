/** The `ctx` that a handler gets. */

import { sleep } from "../async.js";
import type { Caller } from "../client/connection.js";
import type { RunHandle } from "../client/handle.js";
import type { RunOptions } from "../client/new-run.js";
import { encode } from "../client/wire.js";
import { invalid } from "../errors.js";
import type { JobPayload } from "../gen/dueline/v1/payload_pb.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import { digest } from "../ids.js";
import type { JobType } from "../job-type.js";
import { parseJson } from "../json.js";
import { inRange, MAX_DATA_BYTES, MAX_TIMER_MS, wellFormed } from "../limits.js";
import type { PlainJson, Sendable } from "../value-types.js";
import type { Attempt } from "./attempt.js";
import type { OutputSender } from "./output-sender.js";
import type { Warn } from "./send-queue.js";
import type { StepQueue } from "./step-queue.js";
import { checkedProgress, logBytes } from "./try-output.js";
import { Cancelled, type StopReason } from "./try-result.js";
import type { WorkflowContext } from "./workflow/context.js";
import { Workflow } from "./workflow/workflow.js";

export interface ChildOptions extends RunOptions {
  /**
   * Names the child among those of its type, so that another try does not add it again. Without one
   * it is told by its data, or else by its place among its step's children of that type.
   */
  key?: string | number | bigint;
}

export interface Context extends WorkflowContext {
  /** The same through all tries: use it to make the handler's effects idempotent. */
  readonly runId: string;
  readonly jobType: string;
  /** Failed tries since the last step was stored; 0 at first. */
  readonly attempts: number;
  /** Undefined is system scope; 0n is a tenant. */
  readonly tenantId: bigint | undefined;
  /** Who the enqueuer said is acting, as a JSON value; null if nobody. */
  readonly actor: unknown;
  /** The run's data as it came; text is in UTF-8. */
  readonly data: Buffer;
  /** Everything that the server sent about this try. */
  readonly payload: Readonly<JobPayload>;
  /** The last checkpoint saved, by this try or an earlier one; empty if there is none. */
  readonly checkpoint: Buffer;
  /** Aborted, with a `Cancelled` as its reason, once the handler should stop. */
  readonly signal: AbortSignal;
  /** Why it should stop, if it should. */
  readonly cancelReason: StopReason | undefined;
  /** Waits, but rejects with `Cancelled` as soon as the handler should stop. */
  sleep(ms: number): Promise<void>;
  /**
   * Tells observers how far the run has got. It never waits, however often it is called. The latest
   * is sent at most once a second, and the last is stored with the result.
   */
  progress(done: number, total?: number, message?: string): void;
  /** Adds a line to this try's log, which keeps its last 64 KiB. Bytes are added as they are. */
  log(text: string | Uint8Array): void;
  /**
   * Stores up to 1 MiB of progress for later tries, and resolves once it is on disk. Text is stored
   * in UTF-8. Rejects with `Cancelled` if this try no longer holds the run.
   */
  saveCheckpoint(checkpoint: Uint8Array | string): Promise<void>;
  /** Adds a child run, with this run's actor and tenant and, by default, its queue. */
  enqueue<Data, Result>(
    jobType: JobType<Data, Result> & NoInfer<Sendable<Data> & PlainJson<Result>>,
    data?: NoInfer<Data>,
    options?: ChildOptions,
  ): Promise<RunHandle<Result>>;
}

/** What a context needs of its worker. */
export interface WorkerServices {
  readonly connection: Caller;
  readonly outputs: Pick<OutputSender, "outputOf">;
  /** Absent for a handler that runs offline. */
  readonly steps?: StepQueue;
  readonly warn: Warn;
  /** Stops a try whose lease has ended. */
  leaseEnded(attempt: Attempt): void;
  /** Replaces a try's timeout; 0 lifts it. */
  timeOutIn(attempt: Attempt, ms: number): void;
}

/** Reads the run's message only when asked, so that what a handler ignores costs nothing. */
export class RunContext implements Context {
  readonly #attempt: Attempt;
  readonly #services: WorkerServices;
  #lastSave: Promise<unknown> | undefined;

  constructor(attempt: Attempt, services: WorkerServices) {
    this.#attempt = attempt;
    this.#services = services;
  }

  get payload(): JobPayload {
    // The handler may read the checkpoint here, and skip what earlier tries did.
    const { run } = this.#attempt;
    if (run.checkpoint.length) this.#attempt.checkpointEpoch ||= digest(run.checkpoint);
    return run;
  }

  get runId(): string {
    return this.#attempt.run.id;
  }

  get jobType(): string {
    return this.#attempt.run.jobType;
  }

  get attempts(): number {
    return this.#attempt.run.attempts;
  }

  get tenantId(): bigint | undefined {
    return this.#attempt.run.tenantId;
  }

  get actor(): unknown {
    return parseJson(this.#attempt.run.actorJson || "null");
  }

  get data(): Buffer {
    return Buffer.from(this.#attempt.run.body.value ?? "");
  }

  get checkpoint(): Buffer {
    return Buffer.from(this.payload.checkpoint);
  }

  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  get cancelReason(): StopReason | undefined {
    return this.#attempt.stopReason;
  }

  // These are getters, so that a handler can destructure them and others do not pay for them.

  get step(): Context["step"] {
    return this.#workflow.step.bind(this.#workflow) as Context["step"];
  }

  get wait(): Context["wait"] {
    return this.#workflow.wait.bind(this.#workflow);
  }

  get waitForSignal(): Context["waitForSignal"] {
    return this.#workflow.waitForSignal.bind(this.#workflow) as Context["waitForSignal"];
  }

  get waitForEvent(): Context["waitForEvent"] {
    return this.#workflow.waitForEvent.bind(this.#workflow) as Context["waitForEvent"];
  }

  get waitForAny(): Context["waitForAny"] {
    return this.#workflow.waitForAny.bind(this.#workflow) as Context["waitForAny"];
  }

  get waitForChildren(): Context["waitForChildren"] {
    return this.#workflow.waitForChildren.bind(this.#workflow) as Context["waitForChildren"];
  }

  get enqueue(): Context["enqueue"] {
    const enqueue = (jobType: string, data?: unknown, { key, ...options }: ChildOptions = {}) =>
      this.#workflow.enqueue({ ...options, jobType, data }, key);
    return enqueue as Context["enqueue"];
  }

  get dependencies(): Context["dependencies"] {
    return this.#workflow.dependencies.bind(this.#workflow) as Context["dependencies"];
  }

  // The methods are fields, so that a handler can destructure its context.

  readonly sleep = async (ms: number): Promise<void> => {
    await sleep(Math.max(inRange("ms", ms, -Infinity, MAX_TIMER_MS), 0), this.signal);
  };

  readonly progress = (done: number, total?: number, message = ""): void => {
    const progress = checkedProgress(done, total, message);
    this.#services.outputs.outputOf(this.#attempt).setProgress(progress);
  };

  readonly log = (text: string | Uint8Array): void => {
    this.#services.outputs.outputOf(this.#attempt).addToLog(logBytes(text));
  };

  readonly saveCheckpoint = async (checkpoint: Uint8Array | string): Promise<void> => {
    const bytes = checkpointBytes(checkpoint);
    // Saves go one at a time, so that the last one asked for is the one that is kept.
    const store = () => this.#store(bytes);
    this.#lastSave = this.#lastSave?.then(store, store) ?? store();
    await this.#lastSave;
  };

  /** It is a unary call, since on the stream its answer could not be told from a heartbeat's. */
  async #store(checkpoint: Buffer): Promise<void> {
    const method = SchedulerService.method.heartbeat;
    const request = encode(method.input, { leases: [{ ...this.#attempt.lease, checkpoint }] });
    const { connection } = this.#services;
    const { leases } = await this.#attempt.retryThroughOutage(() =>
      connection.call(method, request, {}),
    );
    if (!leases[0]?.held) {
      this.#services.leaseEnded(this.#attempt);
      throw new Cancelled(this.cancelReason ?? "lost");
    }
    this.#attempt.run.checkpoint = checkpoint;
    this.#attempt.checkpointEpoch = digest(checkpoint);
  }

  get #workflow(): Workflow {
    this.#attempt.workflow ??= new Workflow(this.#attempt, this.#services);
    return this.#attempt.workflow;
  }
}

function checkpointBytes(checkpoint: Uint8Array | string): Buffer {
  if (typeof checkpoint === "string") wellFormed("checkpoint", checkpoint);
  else if (!(checkpoint instanceof Uint8Array)) {
    throw invalid("checkpoint", `must be bytes or text, not ${typeof checkpoint}`);
  }
  const size = Buffer.byteLength(checkpoint);
  if (size > MAX_DATA_BYTES)
    throw invalid("checkpoint", `${size} bytes is over the limit of 1 MiB`);
  return Buffer.from(checkpoint);
}
