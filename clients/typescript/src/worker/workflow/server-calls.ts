/** What one try's steps, waits and children ask of the server. */

import {
  create,
  type DescMessage,
  type DescMethodUnary,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { encode } from "../../client/wire.js";
import { type Code, DuelineError, invalid } from "../../errors.js";
import {
  SchedulerService,
  type StartWaitRequestSchema,
  type StepAck,
  StepCallSchema,
  type StoreStepRequestSchema,
} from "../../gen/dueline/v1/service_pb.js";
import { Outcome } from "../../gen/dueline/v1/status_pb.js";
import { type Step, StepKind, StepSchema, StepState } from "../../gen/dueline/v1/workflow_pb.js";
import { MAX_PAGE_SIZE, MAX_REQUEST_BYTES } from "../../limits.js";
import type { Attempt } from "../attempt.js";
import type { WorkerServices } from "../context.js";
import { Cancelled, PermanentFailure } from "../try-result.js";
import { quoted, type StepId } from "./names.js";
import { Dependency } from "./outcomes.js";

export type WaitFields = Pick<
  MessageInitShape<typeof StartWaitRequestSchema>,
  "deadline" | "children" | "argumentsJson" | "events" | "signals" | "lookBackMs"
>;

export type StepFields = Pick<
  MessageInitShape<typeof StoreStepRequestSchema>,
  | "outcome"
  | "valueJson"
  | "argumentsJson"
  | "durationMs"
  | "isStart"
  | "hasUndo"
  | "retryPolicy"
  | "tryTimeoutMs"
>;

type StreamedCall = NonNullable<MessageInitShape<typeof StepCallSchema>["call"]>;

/** Where a step or a wait stands among the others of its run. */
export interface Placing {
  readonly finishOrder: number;
  readonly startedAfter: number;
  readonly keepAttempts: boolean;
}

// Another try would be refused in the same way.
const LASTING_REFUSALS: readonly Code[] = [
  "INVALID_ARGUMENT",
  "FAILED_PRECONDITION",
  "PERMISSION_DENIED",
];
const { addChild, listDependencies, listSteps, startWait, storeStep } = SchedulerService.method;

export class ServerCalls {
  constructor(
    private readonly attempt: Attempt,
    private readonly services: WorkerServices,
  ) {}

  /** There is no step for a failure with a retry left. */
  async storeStep(id: StepId, fields: StepFields & Placing): Promise<Step | undefined> {
    const { name, item, number } = id;
    const request = { name, item, number, isUndo: id.kind === StepKind.UNDO, ...fields };
    const step = await storing(id, async () => {
      const value = { ...request, ...this.attempt.lease };
      if (fields.outcome === Outcome.SUCCEEDED && (await this.#onStream({ case: "step", value }))) {
        const { outcome, durationMs, keepAttempts, ...sent } = request;
        return create(StepSchema, { ...sent, state: StepState.SUCCEEDED });
      }
      return (await this.#call(storeStep, request)).step;
    });
    if (step?.finishOrder && !fields.isStart) this.#noteNewStep(fields);
    return step;
  }

  startWait(id: StepId, fieldsOf: () => WaitFields & Placing, isNew: boolean): Promise<Step> {
    return storing(id, async () => {
      const fields = fieldsOf();
      const value = { ...id, ...fields, ...this.attempt.lease };
      const ack = id.kind !== StepKind.CHILDREN && (await this.#onStream({ case: "wait", value }));
      const step = ack ? ack.wait : (await this.#call(startWait, value)).step;
      if (isNew) this.#noteNewStep(fields);
      return step as Step;
    });
  }

  /** The children of a wait, or without one the runs in `after`. */
  async dependencies(wait?: StepId): Promise<Dependency[]> {
    const found: Dependency[] = [];
    const request = {
      stepName: wait?.name,
      stepItem: wait?.item,
      stepNumber: wait?.number,
      pageSize: MAX_PAGE_SIZE,
    };
    let pageToken = "";
    do {
      const page = await this.#call(listDependencies, { ...request, pageToken });
      for (const each of page.dependencies) {
        found.push(new Dependency(each.runId, each.state, each.info));
      }
      pageToken = page.nextPageToken;
    } while (pageToken);
    return found;
  }

  async steps(): Promise<Step[]> {
    const steps: Step[] = [];
    let pageToken = "";
    do {
      const page = await this.#call(listSteps, {
        pageSize: MAX_PAGE_SIZE,
        pageToken,
        omitTimes: true,
      });
      steps.push(...page.steps);
      pageToken = page.nextPageToken;
    } while (pageToken);
    return steps;
  }

  /** Adds the try's lease to the request. */
  encode<Request extends DescMessage>(
    method: DescMethodUnary<Request, DescMessage>,
    fields: MessageInitShape<Request>,
  ): Uint8Array {
    const request = encode(method.input, { ...fields, ...this.attempt.lease });
    if (request.length > MAX_REQUEST_BYTES) {
      throw invalid("the request", `takes ${request.length} bytes, over the limit of 16 MiB`);
    }
    return request;
  }

  /** Stops the try if its lease has ended. */
  async send<Response extends DescMessage>(
    method: DescMethodUnary<DescMessage, Response>,
    request: Uint8Array,
  ): Promise<MessageShape<Response>> {
    const { attempt, services } = this;
    try {
      return await attempt.retryThroughOutage(() => services.connection.call(method, request, {}));
    } catch (error) {
      const code = error instanceof DuelineError && error.code;
      // For AddChild, NOT_FOUND can be about a run in the child's `after`.
      const isRunGone = code === "NOT_FOUND" && method.name !== addChild.name;
      if (code !== "ABORTED" && !isRunGone) throw error;
      services.leaseEnded(attempt);
      throw new Cancelled(attempt.stopReason ?? "lost");
    }
  }

  #call<Request extends DescMessage, Response extends DescMessage>(
    method: DescMethodUnary<Request, Response>,
    fields: MessageInitShape<Request>,
  ): Promise<MessageShape<Response>> {
    return this.send(method, this.encode(method, fields));
  }

  /** Resolves to nothing unless the server has accepted the call on the worker's stream. */
  async #onStream(call: StreamedCall): Promise<StepAck | undefined> {
    const ack = await this.services.steps?.send(create(StepCallSchema, { call }));
    return ack?.accepted ? ack : undefined;
  }

  /** Mirrors what the server has just done. */
  #noteNewStep({ keepAttempts }: Placing): void {
    if (!keepAttempts) this.attempt.run.attempts = 0;
  }
}

/** Makes a refusal that every try would meet fail the run for good. */
export async function storing<T>(id: StepId, call: () => T | Promise<T>): Promise<T> {
  try {
    return await call();
  } catch (error) {
    if (!(error instanceof DuelineError && LASTING_REFUSALS.includes(error.code))) throw error;
    throw new PermanentFailure(`${quoted(id)} cannot be stored: ${error.message}`);
  }
}
