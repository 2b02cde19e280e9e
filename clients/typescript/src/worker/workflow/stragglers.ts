/**
 * Keeps the branches of an undoing try's replay in step with each other.
 *
 * A replay answers at once a call that first took a while. A handler that then fails, or has the
 * winner of a race, would abort branches that had got further the first time, before they reach
 * their undos.
 */

import { Condition, firstWithin } from "../../async.js";
import type { Step } from "../../gen/dueline/v1/workflow_pb.js";

/** How long the other branches of a replay get to reach the steps that are to be undone. */
export const REACHING_MS = 5_000;

/** The steps that are to be undone, and that the replay has yet to call. */
export class Stragglers {
  /** In the order of their `startedAfter`. */
  readonly #left: Set<Step>;
  readonly #arrivals = new Condition();
  readonly #patienceMs: number;

  constructor(steps: readonly Step[], timeoutMs: number) {
    this.#left = new Set([...steps].sort((a, b) => a.startedAfter - b.startedAfter));
    // A deploy may have moved or removed a step, so the wait for it must leave time to undo.
    this.#patienceMs = Math.min(REACHING_MS, timeoutMs / 2 || REACHING_MS);
  }

  noteCall(step: Step): void {
    this.#left.delete(step);
    this.#arrivals.notify();
  }

  /**
   * Resolves when those have been called that were first called before the handler had got this
   * answer. If they do not come in time, it stops waiting for any of them.
   */
  async untilNoneBefore({ finishOrder }: Step): Promise<void> {
    const haveCome = () => {
      const [earliest] = this.#left;
      return !earliest || earliest.startedAfter >= finishOrder;
    };
    if (haveCome()) return;
    await firstWithin(this.#patienceMs, this.#arrivals.until(haveCome));
    if (!haveCome()) this.#left.clear();
    this.#arrivals.notify();
  }
}
