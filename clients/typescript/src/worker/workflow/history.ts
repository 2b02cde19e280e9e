import { type Step, StepState } from "../../gen/dueline/v1/workflow_pb.js";
import { type StepId, Tally } from "./names.js";

export interface Match {
  /** The id under which the call is stored, or is to be. */
  readonly id: StepId;
  /** The id from which its key is derived. */
  readonly keyId: StepId;
  readonly stored: Step | undefined;
}

/** The steps and waits that earlier tries stored, and which of them each call stands for. */
export class History {
  /** Whether the run began under version 0.1, which matched repeated names by order alone. */
  readonly isLegacy: boolean;
  readonly highestOrder: number;
  readonly #steps = new Map<string, Step>();
  readonly #withItems = new Tally();
  readonly #withoutItems = new Tally();
  readonly #unmatchedItems = new Tally();
  /** The last stored step, until this try calls it. */
  #unreached: Step | undefined;

  constructor(steps: readonly Step[]) {
    for (const step of steps) {
      this.#steps.set(keyOf(step), step);
      (step.item ? this.#withItems : this.#withoutItems).add(step.kind, step.name);
    }
    this.isLegacy = steps.some((step) => step.isLegacy);
    this.highestOrder = Math.max(0, ...steps.map((step) => step.finishOrder));
    this.#unreached = steps.findLast((step) => step.state !== StepState.STARTED);
  }

  /** Whether this try has got as far as the earlier ones. Only then does a step earn new retries. */
  get isCaughtUp(): boolean {
    return !this.#unreached;
  }

  /** Call it once for each call, in the order of the calls. */
  match(called: StepId): Match {
    let id = called;
    let keyId = called;
    if (called.item && !this.#steps.has(keyOf(called))) {
      // Code may gain items while a run sleeps, so the call claims a step that has none, by order.
      const { kind, name } = called;
      const byOrder = { kind, name, item: "", number: this.#unmatchedItems.add(kind, name) };
      if (this.#steps.has(keyOf(byOrder))) id = keyId = byOrder;
      else if (this.#mayHaveBeenInFlight(byOrder)) keyId = byOrder;
    }
    const stored = this.#steps.get(keyOf(id));
    if (stored === this.#unreached) this.#unreached = undefined;
    return { id, keyId, stored: stored?.state === StepState.STARTED ? undefined : stored };
  }

  /** Such a step may have given its key to another service before the upgrade. */
  #mayHaveBeenInFlight({ kind, name, number }: StepId): boolean {
    if (!this.isLegacy || this.#withItems.countOf(kind, name)) return false;
    return number === this.#withoutItems.countOf(kind, name) + 1;
  }
}

function keyOf({ kind, name, item, number }: StepId): string {
  return JSON.stringify([kind, name, item, number]);
}
