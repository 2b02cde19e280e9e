import { StepKind } from "../../gen/dueline/v1/workflow_pb.js";
import { quoted, type StepId } from "./names.js";
import type { CheckedOptions } from "./step-options.js";

/** One call of `ctx` by a handler: a step, a wait or an enqueue. */
export interface Call {
  /** How messages name it. */
  readonly label: string;
  /** The step whose function made it. */
  readonly parent: StepCall | undefined;
  /** The highest `finishOrder` that the handler had been answered when it made the call. */
  readonly startedAfter: number;
  /** The wait that was in flight when it was made. */
  readonly earlierWait: Call | undefined;
  /** On the monotonic clock. */
  readonly madeAt: number;
  isAwaited: boolean;
}

export interface StepCall extends Call {
  /** If the call claims a step that was stored with no item, this becomes that step's id. */
  id: StepId;
  /** Set if it was given an undo, a retry policy or a timeout. */
  options?: CheckedOptions;
  /** The enqueues that its function has made. */
  readonly children: Map<Call, Promise<unknown>>;
}

const METHODS = {
  [StepKind.UNSPECIFIED]: "",
  [StepKind.FUNCTION]: "step",
  [StepKind.TIMER]: "wait",
  [StepKind.SIGNAL]: "waitForSignal",
  [StepKind.CHILDREN]: "waitForChildren",
  [StepKind.UNDO]: "step",
  [StepKind.EVENT]: "waitForEvent",
  [StepKind.ANY]: "waitForAny",
};

export function labelOf(id: StepId): string {
  return `ctx.${METHODS[id.kind]} ${quoted(id)}`;
}

/**
 * A promise that tells when something waits for it. `await` skips the `then` of a plain promise,
 * but calls that of a subclass.
 */
export class WatchedPromise<T> extends Promise<T> {
  onAwaited: (() => void) | undefined;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  // biome-ignore lint/suspicious/noThenProperty: It is a promise.
  override then<Value = T, Fallback = never>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((reason: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    this.onAwaited?.();
    return super.then(onValue, onError);
  }
}
