/**
 * Undoes the steps of a run that has been cancelled or has failed for good.
 *
 * The handler is replayed only to learn each step's `undo`. The call that reaches the last such step
 * does all the undoing, so whatever the handler had open at that point is still open.
 */

import { firstWithin, Latch } from "../../async.js";
import { type Step, StepKind, StepState } from "../../gen/dueline/v1/workflow_pb.js";
import { Suspended } from "../try-result.js";
import type { StepCall } from "./call.js";
import type { StepFunction } from "./context.js";
import type { History } from "./history.js";
import type { Ledger } from "./ledger.js";
import type { StepId } from "./names.js";
import { StepFailed } from "./outcomes.js";
import { storedValue } from "./step-values.js";
import { REACHING_MS } from "./stragglers.js";

/** A call of a step, with what it takes to run it. */
export interface Runnable {
  readonly call: StepCall;
  readonly keyId: StepId;
  readonly work: StepFunction<unknown>;
}

type Reached = Runnable & { readonly step: Step };

export class Undoing {
  #stage: "reaching" | "undoing" | "given up" = "reaching";
  readonly #reached: Reached[] = [];
  readonly #ended = new Latch();

  constructor(
    private readonly ledger: Ledger,
    private readonly run: (runnable: Runnable) => Promise<Step>,
  ) {}

  get isReaching(): boolean {
    return this.#stage === "reaching";
  }

  /** Notes a step of the replay. If it is the last that is to be undone, this ends the try. */
  async reach(runnable: Runnable, history: History): Promise<void> {
    const step = history.toBeUndone(runnable.call.id);
    if (!step || !runnable.call.options?.undo || !this.isReaching) return;
    if (this.#reached.push({ ...runnable, step }) < history.countToBeUndone) return;
    this.#stage = "undoing";
    try {
      this.#reached.sort((a, b) => finishOrderOf(b.step) - finishOrderOf(a.step));
      for (const each of this.#reached) await this.#takeBack(each);
      throw new Suspended(step.name);
    } catch (thrown) {
      throw this.ledger.endWith(thrown);
    } finally {
      this.#ended.open();
    }
  }

  /** Holds a call that an undoing try may not make, while other branches get further. */
  async stopReplay(): Promise<never> {
    await this.untilOver();
    throw this.ledger.endWith(new Suspended("undoing"));
  }

  /** Resolves when the undoing has ended, or has not begun in time. */
  async untilOver(): Promise<void> {
    await firstWithin(REACHING_MS, this.#ended.opened);
    if (this.#stage === "undoing") return this.#ended.opened;
    this.#stage = "given up";
    this.#ended.open();
  }

  async #takeBack({ step: stored, call, keyId, work }: Reached): Promise<void> {
    // A step whose outcome is unknown runs again. Its key makes that the same request.
    const isKnown = stored.state === StepState.SUCCEEDED;
    const step = isKnown ? stored : await this.#runAnew({ call, keyId, work });
    if (step.state !== StepState.SUCCEEDED) return;
    const kind = StepKind.UNDO;
    const undone = await this.#runAnew({
      call: { ...call, id: { ...call.id, kind } },
      keyId: { ...keyId, kind },
      work: async (undo) => void (await call.options?.undo?.(storedValue(step), undo)),
    });
    if (undone.state === StepState.FAILED)
      throw new StepFailed(step.name, undone.valueJson, "the undo of step");
  }

  async #runAnew({ call: replayed, ...rest }: Runnable): Promise<Step> {
    const afresh = { children: new Map(), earlierWait: undefined, madeAt: performance.now() };
    const call = { ...replayed, ...afresh };
    try {
      return await this.run({ call, ...rest });
    } finally {
      this.ledger.order.release(call);
    }
  }
}

/** A step whose outcome is unknown will finish after all the others. */
function finishOrderOf({ state, finishOrder }: Step): number {
  return state === StepState.SUCCEEDED ? finishOrder : Number.MAX_SAFE_INTEGER;
}
