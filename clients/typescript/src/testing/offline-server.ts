/** Stands in for the server's side of one run, in memory and with no real waiting. */

import { randomUUID } from "node:crypto";
import {
  create,
  type DescMessage,
  type DescMethodUnary,
  type MessageShape,
} from "@bufbuild/protobuf";
import { timestampFromMs, timestampMs } from "@bufbuild/protobuf/wkt";
import { decoderOf } from "../client/wire.js";
import { DuelineError, invalid } from "../errors.js";
import type { JobPayload, NewRun } from "../gen/dueline/v1/payload_pb.js";
import type {
  AddChildRequest,
  HeartbeatRequest,
  ListDependenciesRequest,
  StartWaitRequest,
  StoreStepRequest,
} from "../gen/dueline/v1/service_pb.js";
import { JobState, Outcome } from "../gen/dueline/v1/status_pb.js";
import { type Step, StepKind, StepSchema, StepState } from "../gen/dueline/v1/workflow_pb.js";
import { encodePlain } from "../values.js";
import { resultOfThrow } from "../worker/try-result.js";
import { childDigest } from "../worker/workflow/children.js";
import type { EventKey } from "../worker/workflow/listening.js";
import type { StepId } from "../worker/workflow/names.js";
import { jsonOrText } from "../worker/workflow/outcomes.js";

/** A run that the handler added. */
export interface Child {
  readonly jobType: string;
  /** Parsed if it is JSON; otherwise its text or bytes. */
  readonly data: unknown;
  /** All that the server would have been sent. */
  readonly message: NewRun;
}

/** What the handler learns from outside its run. An `Error` in place of a result is a failed run. */
export interface Surroundings {
  /** Data by name, or [name, data] pairs. A wait for which none is left times out. */
  signals?: Record<string, unknown> | readonly (readonly [string, unknown])[];
  /** [name, key, data] triples, in the order published. They come after the signals. */
  events?: readonly (readonly [string, EventKey, unknown])[];
  /** For each name given to `waitForChildren`, the results; or a function that gives each child's. */
  childResults?: Record<string, readonly unknown[]> | ((child: Child) => unknown);
  /** The results that `ctx.dependencies()` has. */
  dependencies?: readonly unknown[];
}

type EndedRun = { runId: string; state: JobState; info: string };

export class OfflineServer {
  readonly steps: Step[] = [];
  readonly children: Child[] = [];
  readonly checkpoints: Buffer[] = [];
  waitedMs = 0;
  /** How many steps have been stored with an outcome. */
  endedSteps = 0;
  /** The run's limit, or that of the step whose failure has ended the try. */
  #maxRetries: number;
  /** What no wait has taken yet. A signal has no key. */
  readonly #arrivals: { name: string; key?: string; dataJson: string }[];
  readonly #requests = new Map<Step, StartWaitRequest>();
  readonly #childResults: NonNullable<Surroundings["childResults"]>;
  /** By the wait's name, item and number. */
  readonly #dependencies = new Map<string, EndedRun[]>();
  /** Each child has an entry for each way in which a later call can match it. */
  readonly #added = new Map<string, { id: string; claimedBy: string }>();

  constructor(
    private readonly run: JobPayload,
    { signals = [], events = [], childResults = {}, dependencies = [] }: Surroundings,
  ) {
    this.#maxRetries = run.maxRetries;
    const pairs = Array.isArray(signals) ? signals : Object.entries(signals);
    this.#arrivals = [
      ...pairs.map(([name, data]) => ({ name, dataJson: encodePlain(data) })),
      ...events.map(([name, key, data]) => ({
        name,
        key: String(key),
        dataJson: encodePlain(data),
      })),
    ];
    this.#childResults = childResults;
    this.#dependencies.set(keyOf("", "", 0), dependencies.map(endedWith));
  }

  async answer<Response extends DescMessage>(
    method: DescMethodUnary<DescMessage, Response>,
    bytes: Uint8Array,
  ): Promise<MessageShape<Response>> {
    const rpcs: Record<string, (request: never) => object | Promise<object>> = {
      addChild: (request) => this.#addChild(request),
      heartbeat: (request) => this.#heartbeat(request),
      listDependencies: ({ stepName, stepItem, stepNumber }: ListDependenciesRequest) => ({
        dependencies: this.#dependencies.get(keyOf(stepName, stepItem, stepNumber)),
      }),
      listSteps: () => ({ steps: this.steps.map((step) => ({ ...step })) }),
      startWait: async (request) => ({ step: await this.#startWait(request) }),
      storeStep: (request) => ({ step: this.#storeStep(request) }),
    };
    const rpc = rpcs[method.localName];
    if (!rpc)
      throw new DuelineError("UNIMPLEMENTED", "a run enqueued under callHandler is only recorded");
    return create(method.output, (await rpc(decoderOf(method.input)(bytes) as never)) as never);
  }

  find({ kind, name, item, number }: StepId): Step | undefined {
    return this.steps.find(
      (step) =>
        step.kind === kind && step.name === name && step.item === item && step.number === number,
    );
  }

  get hasRetryLeft(): boolean {
    return this.run.attempts < this.#maxRetries;
  }

  /** The last step that is still to be undone. */
  get owedStep(): Step | undefined {
    return this.steps.findLast(
      (step) =>
        step.hasUndo &&
        step.state !== StepState.FAILED &&
        this.find({ ...step, kind: StepKind.UNDO })?.state !== StepState.SUCCEEDED,
    );
  }

  /** Whether a step of this name has ended, or a wait of this name has begun. */
  hasReached(name: string | undefined): boolean {
    return this.steps.some((step) => step.name === name && step.state !== StepState.STARTED);
  }

  #heartbeat({ leases }: HeartbeatRequest): object {
    this.checkpoints.push(...leases.map(({ checkpoint }) => Buffer.from(checkpoint ?? "")));
    return { leases: leases.map(() => ({ held: true })) };
  }

  #storeStep(request: StoreStepRequest): Step | undefined {
    const { outcome, valueJson, argumentsJson, finishOrder, hasUndo, retryPolicy } = request;
    if (outcome === Outcome.FAILED) {
      this.#maxRetries = retryPolicy?.maxRetries ?? this.run.maxRetries;
      if (this.hasRetryLeft) return undefined;
      this.#maxRetries = this.run.maxRetries;
    }
    const kind = request.isUndo ? StepKind.UNDO : StepKind.FUNCTION;
    const step = this.find({ ...request, kind }) ?? this.#addStep(kind, request);
    if (request.isStart) return Object.assign(step, { state: StepState.STARTED, hasUndo });
    this.endedSteps++;
    const state = outcome === Outcome.SUCCEEDED ? StepState.SUCCEEDED : StepState.FAILED;
    return Object.assign(step, { state, valueJson, argumentsJson, finishOrder });
  }

  /** A wait suspends the handler once, and has ended when it is called again. */
  async #startWait(request: StartWaitRequest): Promise<Step> {
    const { kind, name, item, number, deadline, finishOrder } = request;
    const stored = this.find(request);
    if (stored) {
      const state = this.#endWait(stored) ? StepState.SUCCEEDED : StepState.FAILED;
      return Object.assign(stored, { state, finishOrder });
    }
    if (kind === StepKind.CHILDREN)
      this.#dependencies.set(keyOf(name, item, number), await this.#runChildren(request));
    const step = this.#addStep(kind, request);
    this.#requests.set(step, request);
    step.childCount = request.children.length;
    step.deadlineAt =
      deadline.case === "delayMs"
        ? timestampFromMs(this.#nowMs + Number(deadline.value))
        : deadline.value;
    return step;
  }

  #addStep(kind: StepKind, request: StoreStepRequest | StartWaitRequest): Step {
    const { name, item, number, startedAfter, argumentsJson } = request;
    const fields = { kind, name, item, number, startedAfter, argumentsJson };
    const step = create(StepSchema, { ...fields, state: StepState.WAITING, valueJson: "null" });
    this.steps.push(step);
    return step;
  }

  get #nowMs(): number {
    return (this.run.createdAt ? timestampMs(this.run.createdAt) : 0) + this.waitedMs;
  }

  /** Returns whether it succeeded. */
  #endWait(step: Step): boolean {
    if (!step.deadlineAt) {
      const children = this.#dependencies.get(keyOf(step.name, step.item, step.number)) ?? [];
      return children.every(({ state }) => state === JobState.SUCCEEDED);
    }
    const { signals, events } = this.#requests.get(step) as StartWaitRequest;
    const arrival = this.#arrivals.find(({ name, key }) =>
      key === undefined
        ? (step.kind === StepKind.SIGNAL ? [step.name] : signals).includes(name)
        : events.some((event) => event.name === name && event.key === key),
    );
    if (arrival) {
      this.#arrivals.splice(this.#arrivals.indexOf(arrival), 1);
      const { dataJson, ...label } = arrival;
      const labelled = `${JSON.stringify(label).slice(0, -1)},"data":${dataJson}}`;
      step.valueJson = step.kind === StepKind.ANY ? labelled : dataJson;
      return true;
    }
    this.waitedMs += Math.max(timestampMs(step.deadlineAt) - this.#nowMs, 0);
    return step.kind === StepKind.TIMER;
  }

  async #runChildren({ name, children: messages }: StartWaitRequest): Promise<EndedRun[]> {
    for (const [index, { id, uniqueKey, debounce }] of messages.entries()) {
      if (id || uniqueKey || debounce) {
        throw invalid(
          `children[${index}]`,
          "a child that is waited for can have no id, uniqueKey or debounce",
        );
      }
    }
    const children = messages.map(childOf);
    const given = this.#childResults;
    const results =
      typeof given === "function"
        ? await Promise.all(children.map((child) => resultOrError(() => given(child))))
        : (given[name] ?? []);
    if (results.length !== children.length) {
      throw invalid(
        "childResults",
        `has ${results.length} for ${JSON.stringify(name)}, which adds ${children.length}`,
      );
    }
    this.children.push(...children);
    return results.map(endedWith);
  }

  /** A keyless child is matched by its data, or else by its place. */
  #addChild(request: AddChildRequest): { id: string; duplicate: boolean } {
    const { key, stepName, stepItem, stepNumber, epoch, number, repeat, leaseToken } = request;
    const child = request.child as NewRun;
    const step = keyOf(stepName, stepItem, stepNumber);
    let ways = [keyOf(step, childDigest(child), repeat), keyOf(step, epoch, child.jobType, number)];
    if (child.id) ways = [child.id];
    else if (key !== undefined) ways = [keyOf(child.jobType, key)];
    const isKeyless = ways.length > 1;
    const match = ways
      .map((way) => this.#added.get(way))
      .find((added) => added && !(isKeyless && added.claimedBy === leaseToken));
    if (!match && this.run.undoing && !stepName) return { id: "", duplicate: false };
    const added = match ?? { id: child.id || randomUUID(), claimedBy: "" };
    added.claimedBy = leaseToken;
    if (!match) {
      for (const way of ways) this.#added.set(way, added);
      this.children.push(childOf(child));
    }
    return { id: added.id, duplicate: match !== undefined };
  }
}

function keyOf(...parts: (string | number)[]): string {
  return JSON.stringify(parts);
}

function childOf(message: NewRun): Child {
  const { jobType, body } = message;
  return { jobType, data: body.case === "data" ? jsonOrText(body.value) : body.value, message };
}

async function resultOrError(work: () => unknown): Promise<unknown> {
  try {
    return await work();
  } catch (thrown) {
    return thrown instanceof Error ? thrown : new Error(String(thrown));
  }
}

function endedWith(result: unknown): EndedRun {
  const runId = randomUUID();
  return result instanceof Error
    ? { runId, state: JobState.FAILED, info: resultOfThrow(result).info }
    : { runId, state: JobState.SUCCEEDED, info: encodePlain(result) };
}
