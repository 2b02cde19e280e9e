import type { Step } from "../../gen/dueline/v1/workflow_pb.js";
import type { Call } from "./call.js";

interface Turn {
  readonly call: Call;
  readonly finishOrder: number;
  /** It is set once the call's step is stored. */
  ready?: { readonly startedAfter: number; readonly answer: () => void };
}

/**
 * Answers a handler's calls in the order in which they first finished, so that a race has the same
 * winner on every try. No call waits for one that the handler has yet to make.
 */
export class AnswerOrder {
  highestAnswered = 0;
  #highestTaken = 0;
  /** The calls that have finished and are not answered, lowest `finishOrder` first. */
  readonly #turns: Turn[] = [];
  #isPausing = false;
  #enqueuesInFlight = 0;

  /** Gives a call that is about to be stored the next place, and returns that place. */
  reserve(call: Call, highestStored: number): number {
    this.#highestTaken = Math.max(this.#highestTaken, highestStored) + 1;
    this.#turns.push({ call, finishOrder: this.#highestTaken });
    return this.#highestTaken;
  }

  /** Gives up the place of a call that will not be answered. */
  release(call: Call): void {
    this.#remove(call);
    this.#advance();
  }

  /** Resolves at the call's turn, and not before `delay` has. */
  async untilTurn(call: Call, step: Step, delay?: Promise<void>): Promise<void> {
    this.#remove(call);
    const turn: Turn = { call, finishOrder: step.finishOrder };
    const before = this.#turns.findLastIndex((each) => each.finishOrder <= turn.finishOrder);
    this.#turns.splice(before + 1, 0, turn);
    if (delay) await delay;
    await new Promise<void>((answer) => {
      turn.ready = { startedAfter: step.startedAfter, answer };
      this.#advance();
    });
  }

  /** An enqueue takes as long in a replay as at first, so a stored step's call may be behind it. */
  async during<T>(enqueue: Promise<T>): Promise<T> {
    this.#enqueuesInFlight++;
    try {
      return await enqueue;
    } finally {
      this.#enqueuesInFlight--;
      this.#advance();
    }
  }

  #remove(call: Call): void {
    const index = this.#turns.findIndex((turn) => turn.call === call);
    if (index >= 0) this.#turns.splice(index, 1);
  }

  /**
   * A call that had rivals waits for a turn of the event loop first. That lets the handler act on
   * the previous answer, and lets a rival's call arrive.
   */
  #advance(pausedFor?: Turn): void {
    while (!this.#isPausing) {
      const [turn] = this.#turns;
      if (!turn?.ready) return;
      if (this.#enqueuesInFlight && turn.finishOrder > this.highestAnswered + 1) return;
      const hadRivals =
        turn.finishOrder > Math.min(turn.ready.startedAfter, this.highestAnswered) + 1;
      if (hadRivals && turn !== pausedFor) {
        this.#isPausing = true;
        setImmediate(() => {
          this.#isPausing = false;
          this.#advance(turn);
        });
      } else {
        this.#turns.shift();
        this.highestAnswered = Math.max(this.highestAnswered, turn.finishOrder);
        turn.ready.answer();
        // A pause serves only the answer that directly follows it.
        pausedFor = undefined;
      }
    }
  }
}
