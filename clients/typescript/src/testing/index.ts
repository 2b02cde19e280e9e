/** Runs a handler in a unit test as a worker would, with no server and no real waiting. */

import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import type { Caller } from "../client/connection.js";
import { messageOf } from "../client/new-run.js";
import { type JobPayload, JobPayloadSchema } from "../gen/dueline/v1/payload_pb.js";
import { Outcome } from "../gen/dueline/v1/status_pb.js";
import { type Step, StepState } from "../gen/dueline/v1/workflow_pb.js";
import { parseJson } from "../json.js";
import { refuseUnknown } from "../limits.js";
import { Attempt } from "../worker/attempt.js";
import {
  type Handler,
  invokeHandler,
  jsonHandler,
  type RawHandler,
  type RegisteredHandler,
  rawHandler,
} from "../worker/handlers.js";
import { type Progress, TryOutput } from "../worker/try-output.js";
import {
  CANCELLED,
  PermanentFailure,
  resultOfThrow,
  type TryResult,
} from "../worker/try-result.js";
import { type Child, OfflineServer, type Surroundings } from "./offline-server.js";

export type { Child } from "./offline-server.js";

// A handler that waits in an endless loop must still come back to its test.
const MAX_RESUMPTIONS = 1_000;
// Each replay repeats every call so far, so the cost grows with the square of the steps.
const MAX_REPLAYED_STEPS = 200;

export interface TrialOptions extends Surroundings {
  /** With false, the handler is called again only after waits, and not after each step. */
  replay?: boolean;
  /** The handler finds that it has been told to stop. */
  cancelled?: boolean;
  /**
   * The run is cancelled in the wait, or just after the step, of this name. Then, as when it fails
   * for good, its steps are undone.
   */
  cancelAt?: string;
  runId?: string;
  jobType?: string;
  attempts?: number;
  /** Default 3. With 0, a step that throws gives `StepFailed`. */
  maxRetries?: number;
  tenantId?: bigint | number;
  actor?: unknown;
  checkpoint?: string | Uint8Array;
}

/** What a worker would have reported in the end, and what the handler did on the way. */
export interface Trial<Result> {
  readonly outcome:
    | "succeeded"
    | "failed"
    | "failed_permanently"
    | "released"
    | "cancelled"
    | "suspended";
  /** What a successful handler returned, after a round trip through JSON; or a raw one's text. */
  readonly result: Result | undefined;
  /** The text that would be stored. */
  readonly info: string;
  /** What the handler threw. */
  readonly error: unknown;
  /** The delay of a `Snooze`, or the `retryInMs` of a `Failure`. */
  readonly delayMs: number | undefined;
  readonly checkpoints: Buffer[];
  readonly children: Child[];
  /** Its steps and waits, in the order stored. */
  readonly steps: Step[];
  /** How long its timers, and its signals that never came, would have taken. */
  readonly waitedMs: number;
  /** What it gave to `ctx.log`, in all its replays. */
  readonly log: string;
  readonly progress: Progress | undefined;
}

/**
 * Runs a handler until it returns or throws. After each step and wait it is called again from the
 * top, as it may be on a worker, so that code which belongs in a step shows by running twice.
 */
export async function callHandler<Data, Result>(
  handler: Handler<Data, Result>,
  data?: NoInfer<Data>,
  options: TrialOptions = {},
): Promise<Trial<Result>> {
  return runTrial(jsonHandler(handler), data, options, (info) => parseJson(info) as Result);
}

/** `callHandler` for a handler of `worker.handleRaw`. */
export async function callRawHandler(
  handler: RawHandler,
  data?: unknown,
  options: TrialOptions = {},
): Promise<Trial<string>> {
  return runTrial(rawHandler(handler), data, options, (info) => info);
}

async function runTrial<Result>(
  handler: RegisteredHandler,
  data: unknown,
  {
    replay = true,
    cancelled,
    cancelAt,
    signals,
    events,
    childResults,
    dependencies,
    ...fields
  }: TrialOptions,
  decode: (info: string) => Result,
): Promise<Trial<Result>> {
  const run = payloadOf(data, fields);
  const server = new OfflineServer(run, { signals, events, childResults, dependencies });
  const output = new TryOutput();
  const nextTry = (endsAfterStep: () => boolean) => {
    Object.assign(run, { stepCount: server.steps.length, leaseToken: randomUUID() });
    const attempt = new Attempt(run);
    if (cancelled) attempt.stop("cancelled");
    return runTry(handler, attempt, server, output, endsAfterStep);
  };
  let ending: Ending | undefined;
  for (let resumptions = 0; !ending; ) {
    ending = await nextTry(
      () => (replay && server.steps.length <= MAX_REPLAYED_STEPS) || server.hasReached(cancelAt),
    );
    if (server.hasReached(cancelAt)) ending = CANCELLED;
    const isResumed =
      ending?.outcome === Outcome.SUSPENDED && !cancelled && resumptions++ < MAX_RESUMPTIONS;
    if (isResumed) ending = undefined;
  }
  if (server.owedStep && hasEndedBadly(ending, server)) {
    Object.assign(run, { undoing: true, attempts: 0 });
    const undoing = (await nextTry(() => false)) as Ending;
    if (server.owedStep) ending = failureToUndo(undoing, server.owedStep);
  }
  const { info, error, delayMs } = ending;
  const succeeded = ending.outcome === Outcome.SUCCEEDED;
  const outcome = Outcome[cancelled && !succeeded ? Outcome.CANCELLED : ending.outcome];
  const { checkpoints, children, steps, waitedMs } = server;
  const written = output.close();
  return {
    outcome: outcome.toLowerCase() as Trial<Result>["outcome"],
    result: succeeded ? decode(info) : undefined,
    info,
    error,
    delayMs: delayMs === undefined ? undefined : Number(delayMs),
    checkpoints,
    children,
    steps,
    waitedMs,
    log: written?.log.toString() ?? "",
    progress: written?.progress,
  };
}

type Ending = TryResult & { readonly error?: unknown };

function hasEndedBadly({ outcome }: Ending, server: OfflineServer): boolean {
  if (outcome === Outcome.FAILED) return !server.hasRetryLeft;
  return outcome === Outcome.FAILED_PERMANENTLY || outcome === Outcome.CANCELLED;
}

/** Takes how an undoing try ended, and a step that it left. */
function failureToUndo(ending: Ending, { name }: Step): Ending {
  if (ending.outcome !== Outcome.SUSPENDED && ending.outcome !== Outcome.SUCCEEDED) return ending;
  const error = new PermanentFailure(
    `step ${JSON.stringify(name)} cannot be undone, as the handler's replay did not reach it with its undo`,
  );
  return { ...resultOfThrow(error), error };
}

/**
 * Resolves to undefined if the try was cut off to be replayed. It is then never answered again, as
 * if its worker had died, so none of its `catch` or `finally` blocks run.
 */
function runTry(
  handler: RegisteredHandler,
  attempt: Attempt,
  server: OfflineServer,
  output: TryOutput,
  endsAfterStep: () => boolean,
): Promise<Ending | undefined> {
  return new Promise((resolve) => {
    let isCutOff = false;
    const call: Caller["call"] = async (method, request) => {
      const { endedSteps } = server;
      const reply = isCutOff ? undefined : await server.answer(method, request);
      const hasStored = method.localName === "storeStep" && server.endedSteps > endedSteps;
      isCutOff ||= hasStored && endsAfterStep() && isBetweenSteps(attempt, server);
      if (reply && !isCutOff) return reply;
      attempt.stopReason = "lost";
      resolve(undefined);
      return new Promise<never>(() => {});
    };
    const services = {
      connection: { call, timeoutMs: 0 },
      outputs: { outputOf: () => output },
      warn() {},
      leaseEnded() {},
      timeOutIn() {},
    };
    invokeHandler(handler, attempt, services).then(
      (returned) => resolve(handler.resultOf(returned)),
      (error) => resolve({ ...resultOfThrow(error), error }),
    );
  });
}

/** Whether the try goes on, and every step that it has begun is stored. */
function isBetweenSteps({ workflow, handlerReturned }: Attempt, server: OfflineServer): boolean {
  if (!workflow || handlerReturned || workflow.ledger.hasEnded) return false;
  return [...workflow.ledger.stepsInFlight].every(
    ({ id }) => (server.find(id)?.state ?? StepState.STARTED) !== StepState.STARTED,
  );
}

function payloadOf(
  data: unknown,
  fields: Omit<TrialOptions, keyof Surroundings | "replay" | "cancelled" | "cancelAt">,
): JobPayload {
  const {
    runId = randomUUID(),
    jobType = "test",
    attempts = 0,
    maxRetries = 3,
    tenantId,
    actor,
    checkpoint = "",
    ...unknown
  } = fields;
  refuseUnknown(unknown);
  const message = messageOf({ jobType, data, tenantId, actor });
  const now = timestampNow();
  return create(JobPayloadSchema, {
    id: runId,
    jobType,
    queue: "default",
    weight: 1,
    body: message.body,
    tenantId: message.tenantId,
    actorJson: message.actorJson,
    attempts,
    maxRetries,
    checkpoint: Buffer.from(checkpoint),
    createdAt: now,
    availableAt: now,
    reservedAt: now,
  });
}
