/** Tells the server which call of `ctx.enqueue` each one is, so that no try adds a child twice. */

import { inspect } from "node:util";
import { Semaphore } from "../../async.js";
import { Handle, type RunHandle, type WaitOptions } from "../../client/handle.js";
import { messageOf, type NewRun, type RunMessage } from "../../client/new-run.js";
import { encode } from "../../client/wire.js";
import { invalid } from "../../errors.js";
import { SchedulerService } from "../../gen/dueline/v1/service_pb.js";
import { JobState, type JobStatus } from "../../gen/dueline/v1/status_pb.js";
import { StepKind } from "../../gen/dueline/v1/workflow_pb.js";
import { digest } from "../../ids.js";
import { type Attempt, describe } from "../attempt.js";
import type { WorkerServices } from "../context.js";
import type { Call } from "./call.js";
import type { Ledger } from "./ledger.js";
import { keyText, type StepId, Tally } from "./names.js";
import type { ServerCalls } from "./server-calls.js";

// Enough to share commits, and few enough to leave room on a connection behind nginx.
const MAX_ADDS_AT_ONCE = 32;
const BLOCKED_WARNING_MS = 5_000;

export class Children {
  readonly #byStep = new Tally();
  readonly #byType = new Tally();
  readonly #byData = new Tally();
  readonly #adding = new Semaphore(MAX_ADDS_AT_ONCE);

  constructor(
    private readonly attempt: Attempt,
    private readonly services: WorkerServices,
    private readonly ledger: Ledger,
    private readonly server: ServerCalls,
  ) {}

  async add(call: Call, run: NewRun, givenKey: unknown): Promise<RunHandle> {
    const { attempt, ledger } = this;
    const key = keyText(givenKey);
    if (key === undefined && givenKey !== undefined) {
      throw invalid("key", `must be text or an integer, not ${inspect(givenKey)}`);
    }
    const child = messageOf(run);
    let step = call.parent?.id;
    if (step?.kind === StepKind.UNDO) step = { ...step, number: -step.number };
    const { checkpointEpoch: epoch } = attempt;
    // It is encoded at once, so that later changes to its data are not sent.
    const request = this.server.encode(SchedulerService.method.addChild, {
      child,
      key,
      stepName: step?.name,
      stepNumber: step?.number,
      stepItem: step?.item,
      epoch,
      startedAfter: call.startedAfter,
      ...(key === undefined && this.#count(child, step, epoch)),
    });
    await ledger.beforeEffect(call);
    const { id, duplicate, mismatch } = await this.#adding.run(() =>
      this.server.send(SchedulerService.method.addChild, request),
    );
    if (mismatch) throw ledger.fail(mismatch);
    return new ChildHandle(attempt, this.services, id, duplicate);
  }

  #count(child: RunMessage, step: StepId | undefined, epoch: string) {
    const scope = step ? [step.name, step.item, step.number] : [];
    return {
      ordinal: this.#byStep.add(...scope),
      number: this.#byType.add(...scope, epoch, child.jobType ?? ""),
      repeat: this.#byData.add(...scope, childDigest(child)) - 1,
    };
  }
}

/** It is the same in every SDK for the same type and data. */
export function childDigest({ jobType = "", body }: RunMessage): string {
  return digest(jobType, "\n", body?.value ?? "");
}

/** Warns when a parent seems to hold the very capacity that its child needs. */
class ChildHandle extends Handle {
  readonly #parent: Attempt;
  readonly #services: WorkerServices;

  constructor(parent: Attempt, services: WorkerServices, id: string, duplicate: boolean) {
    super(services.connection, id, duplicate);
    this.#parent = parent;
    this.#services = services;
  }

  override async wait(options?: WaitOptions): Promise<JobStatus> {
    // If the check fails, the wait fails in the same way and says why.
    const timer = setTimeout(() => this.#warnIfPending().catch(() => {}), BLOCKED_WARNING_MS);
    try {
      return await super.wait(options);
    } finally {
      clearTimeout(timer);
    }
  }

  async #warnIfPending(): Promise<void> {
    if (this.#parent.isWarnedOfChild) return;
    const method = SchedulerService.method.getRun;
    const { connection, warn } = this.#services;
    const { status } = await connection.call(method, encode(method.input, { runId: this.id }), {});
    if (status?.state !== JobState.PENDING || this.#parent.isWarnedOfChild) return;
    this.#parent.isWarnedOfChild = true;
    const state = `holds a worker while it waits for its child ${this.id}, which is still pending`;
    warn(`${describe(this.#parent)} ${state}; use ctx.waitForChildren, which frees the worker`);
  }
}
