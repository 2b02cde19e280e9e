import { type Step, StepKind, StepState } from "../../gen/dueline/v1/workflow_pb.js";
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
  /** The steps that have an undo, may have taken effect, and are not undone. */
  readonly #owed = new Map<string, Step>();
  readonly #unmatchedItems = new Tally();
  /** The last stored step, until this try calls it. */
  #unreached: Step | undefined;
  /** Nothing has been stored since the upgrade, and no new call with an item has been made. */
  #isAsUpgraded: boolean;

  constructor(steps: readonly Step[], isLegacyRun: boolean) {
    for (const step of steps) {
      this.#steps.set(keyOf(step), step);
      if (step.hasUndo && step.state !== StepState.FAILED) this.#owed.set(keyOf(step), step);
      else if (step.kind === StepKind.UNDO && step.state === StepState.SUCCEEDED)
        this.#owed.delete(keyOf({ ...step, kind: StepKind.FUNCTION }));
    }
    // A worker of version 0.1 may have started the run after the server was upgraded.
    this.isLegacy = isLegacyRun || steps.some((step) => step.isLegacy);
    this.#isAsUpgraded = isLegacyRun && steps.every((step) => step.isLegacy);
    this.highestOrder = Math.max(0, ...steps.map((step) => step.finishOrder));
    this.#unreached = steps.findLast((step) => step.state !== StepState.STARTED);
  }

  /** Whether this try has got as far as the earlier ones. Only then does a step earn new retries. */
  get isCaughtUp(): boolean {
    return !this.#unreached;
  }

  get countToBeUndone(): number {
    return this.#owed.size;
  }

  get allToBeUndone(): Step[] {
    return [...this.#owed.values()];
  }

  /** Returns the stored step if it is still to be undone. */
  toBeUndone(id: StepId): Step | undefined {
    return this.#owed.get(keyOf(id));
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
      else if (this.#isAsUpgraded) {
        // Version 0.1 may have had this call in flight, and given out its key.
        keyId = byOrder;
        this.#isAsUpgraded = false;
      }
    }
    const stored = this.#steps.get(keyOf(id));
    if (stored === this.#unreached) this.#unreached = undefined;
    return { id, keyId, stored: stored?.state === StepState.STARTED ? undefined : stored };
  }
}

function keyOf({ kind, name, item, number }: StepId): string {
  return JSON.stringify([kind, name, item, number]);
}
