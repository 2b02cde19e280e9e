/** What one try knows of its calls: which are in flight, which are awaited, and how it must end. */

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Condition } from "../../async.js";
import { StepKind } from "../../gen/dueline/v1/workflow_pb.js";
import { PermanentFailure } from "../try-result.js";
import { AnswerOrder } from "./answer-order.js";
import { type Call, labelOf, type StepCall, WatchedPromise } from "./call.js";
import { itemAdvice, parseName, quoted, type StepId, type StepName, Tally } from "./names.js";
import { StoredFailure } from "./outcomes.js";

// It costs nothing until the process runs its first step.
const runningSteps = new AsyncLocalStorage<{ ledger: Ledger; step: StepCall }>();

export class Ledger {
  readonly order = new AnswerOrder();
  /** When the handler last made a call that was prompted by a timer or I/O, and not by an answer. */
  lastUnpromptedAt = -Infinity;
  /** Wrapped, since anything can be thrown. */
  #ending: { thrown: unknown } | undefined;
  readonly #made = new Tally();
  readonly #inFlight = new Set<Call>();
  readonly #steps = new Set<StepCall>();
  #wait: StepCall | undefined;
  readonly #unawaited = new Set<Call>();
  /** The calls since the last answer, if that or a call came in this turn of the event loop. */
  #recent: Call[] | undefined;
  /** Calls that the handler left behind. They never settle, as nothing would catch a rejection. */
  #orphans = new Set<Call>();
  readonly #changed = new Condition();

  /** The step of this try whose function the caller is inside. */
  get runningStep(): StepCall | undefined {
    const running = runningSteps.getStore();
    return running?.ledger === this ? running.step : undefined;
  }

  get stepsInFlight(): ReadonlySet<StepCall> {
    return this.#steps;
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  /** Whether this is the error that ended the try. */
  endedWith(thrown: unknown): boolean {
    return this.#ending !== undefined && this.#ending.thrown === thrown;
  }

  throwIfEnded(): void {
    if (this.#ending) throw this.#ending.thrown;
  }

  /** Makes an error the try's outcome, unless it has one. Returns the one that stands. */
  endWith(thrown: unknown): unknown {
    this.#ending ??= { thrown };
    return this.#ending.thrown;
  }

  /** Fails the run for good, even if the handler catches the error that this returns. */
  fail(message: string): PermanentFailure {
    const thrown = new PermanentFailure(message);
    if (!(this.#ending?.thrown instanceof PermanentFailure)) this.#ending = { thrown };
    this.#changed.notify();
    return thrown;
  }

  /**
   * Numbers a step or a wait, and has it in flight while `work` lasts. Any error but a stored failure
   * becomes the try's outcome, even if the handler catches it. The first one stands.
   */
  trackStep<T>(kind: StepKind, name: StepName, work: (call: StepCall) => Promise<T>): Promise<T> {
    let call: StepCall;
    try {
      this.throwIfEnded();
      const id = this.#identify(kind, name);
      call = { ...this.#newCall(labelOf(id)), id, children: new Map() };
    } catch (thrown) {
      this.endWith(thrown);
      return quietly(Promise.reject(thrown));
    }
    if (kind === StepKind.FUNCTION) this.#steps.add(call);
    else this.#wait = call;
    return this.#track(call, async () => {
      try {
        return await work(call);
      } catch (thrown) {
        if (!(thrown instanceof StoredFailure)) this.endWith(thrown);
        this.order.release(call);
        throw thrown;
      } finally {
        if (!this.#steps.delete(call)) this.#wait = undefined;
      }
    });
  }

  /** `check` gets what `work` resolved to, and holds up no other call's answer. */
  trackEnqueue<T>(
    jobType: string,
    work: (call: Call) => Promise<T>,
    check?: (added: T) => Promise<T>,
  ): Promise<T> {
    const call = this.#newCall(`ctx.enqueue ${JSON.stringify(jobType)}`);
    return this.#track(call, () => {
      const adding = work(call);
      if (!call.parent) return this.order.during(adding).then(check);
      call.parent.children.set(call, adding);
      return adding;
    });
  }

  /** Runs a step's function, and lets the enqueues that it made finish. */
  async inside<T>(step: StepCall, work: () => T): Promise<T> {
    const value = await runningSteps.run({ ledger: this, step }, work);
    const forgotten = [...step.children.keys()].find((call) => this.#unawaited.has(call));
    if (forgotten) throw this.#failAsUnawaited(forgotten);
    await Promise.allSettled(step.children.values());
    return value;
  }

  /**
   * Comes before a step's function runs or a child is added. The promise of a wait is truthy, so a
   * handler that forgot to await one has gone on as if it had been approved.
   */
  async beforeEffect({ parent, earlierWait, label }: Call): Promise<void> {
    if (parent) return;
    if (earlierWait && !earlierWait.isAwaited) {
      // `Promise.all` awaits its arguments only after all of them have been called.
      await nextTurn();
      if (!earlierWait.isAwaited) {
        this.fail(
          `${earlierWait.label} was not awaited before ${label}; put await before it, or give both to Promise.all`,
        );
      }
    }
    this.throwIfEnded();
  }

  async untilAwaited(call: Call): Promise<void> {
    await this.#changed.until(() => call.isAwaited || this.hasEnded);
    this.throwIfEnded();
  }

  /** Resolves when the wait is the only call in flight, and no answer has led to another. */
  async untilOnlyWait(): Promise<void> {
    do {
      await this.#changed.until(() => this.#inFlight.size <= 1);
      await nextTurn();
    } while (this.#inFlight.size > 1);
    this.throwIfEnded();
  }

  untilIdle(): Promise<void> {
    return this.#changed.until(() => !this.#inFlight.size);
  }

  /** Fails the run if the handler, which has just returned or thrown, left a call unawaited. */
  refuseUnawaited(hasReturned: boolean): void {
    if (this.#wait && !this.#wait.isAwaited) this.#failAsUnawaited(this.#wait);
    if (!hasReturned) return;
    // These are awaited by a function that the handler did not await, as with `forEach(async …)`.
    this.#orphans = new Set(this.#recent?.filter((call) => this.#inFlight.has(call)));
    const forgotten = [...this.#unawaited, ...this.#orphans].find((call) => !call.parent);
    if (forgotten) this.#failAsUnawaited(forgotten);
  }

  #failAsUnawaited({ label }: Call): PermanentFailure {
    return this.fail(
      `${label} was not awaited; put await before it, and before any function that calls it`,
    );
  }

  #newCall(label: string): Call {
    return {
      label,
      parent: this.runningStep,
      startedAfter: this.order.highestAnswered,
      earlierWait: this.#wait,
      madeAt: performance.now(),
      isAwaited: false,
    };
  }

  #track<T>(call: Call, work: () => Promise<T>): Promise<T> {
    this.#inFlight.add(call);
    this.#unawaited.add(call);
    if (!call.parent) {
      if (!this.#recent) this.lastUnpromptedAt = call.madeAt;
      this.#recentCalls().push(call);
    }
    const promise = new WatchedPromise<T>((resolve, reject) => {
      work().then(
        (value) => this.#finish(call, () => resolve(value)),
        (thrown) => {
          // A handler that awaits its calls in turn never reaches those after one that rejects.
          if (call.isAwaited) this.#unawaited.clear();
          this.#finish(call, () => reject(thrown));
        },
      );
    });
    quietly(promise).onAwaited = () => {
      call.isAwaited = true;
      this.#unawaited.delete(call);
      this.#changed.notify();
    };
    return promise;
  }

  #finish(call: Call, settle: () => void): void {
    this.#inFlight.delete(call);
    if (!call.parent) this.#recentCalls().length = 0;
    if (!this.#orphans.has(call)) settle();
    this.#changed.notify();
  }

  #recentCalls(): Call[] {
    if (!this.#recent) {
      this.#recent = [];
      setImmediate(() => {
        this.#recent = undefined;
      });
    }
    return this.#recent;
  }

  #identify(kind: StepKind, given: StepName): StepId {
    const { name, item } = parseName(given);
    const id = { kind, name, item, number: this.#made.add(kind, name, item) };
    const misuse = this.#misuse(id, this.#made.add(kind, name));
    if (misuse) throw new PermanentFailure(misuse);
    return id;
  }

  #misuse(id: StepId, callsOfName: number): string | undefined {
    const outer = this.runningStep?.id;
    if (outer) {
      const where = `${quoted(id)} is called inside step ${quoted(outer)}, which later tries skip`;
      return `${where}; call it from the handler itself`;
    }
    if (id.kind !== StepKind.FUNCTION && this.#wait) {
      const when = `the wait ${quoted(id)} began during the wait ${quoted(this.#wait.id)}`;
      return `${when}; a run waits for one thing at a time, so await each in turn`;
    }
    if (id.item && id.number > 1)
      return `${labelOf(id)} is called twice; give each call an item of its own`;
    const callsWithoutItem = this.#made.countOf(id.kind, id.name, "");
    if (callsWithoutItem && callsWithoutItem < callsOfName) {
      return `${JSON.stringify(id.name)} is called both with and without an item; ${itemAdvice(id)}`;
    }
    return undefined;
  }
}

/** Keeps a rejection that nothing awaits from ending the process. The ledger has what matters. */
export function quietly<P extends Promise<unknown>>(promise: P): P {
  promise.catch(() => {});
  return promise;
}
