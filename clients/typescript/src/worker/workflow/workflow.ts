/** The steps, waits and children of one try. It is made at the first of them. */

import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { sleep, unlessAborted } from "../../async.js";
import { childMessages } from "../../client/dependencies.js";
import type { RunHandle } from "../../client/handle.js";
import type { NewRun } from "../../client/new-run.js";
import { invalid } from "../../errors.js";
import { Outcome } from "../../gen/dueline/v1/status_pb.js";
import { type Step, StepKind, StepState } from "../../gen/dueline/v1/workflow_pb.js";
import { stepKey } from "../../ids.js";
import { parseJson } from "../../json.js";
import { inRange, MAX_DELAY_MS } from "../../limits.js";
import { currentTraceparent } from "../../tracing.js";
import type { Attempt } from "../attempt.js";
import type { WorkerServices } from "../context.js";
import { Cancelled, PermanentFailure, Snooze, Suspended } from "../try-result.js";
import type { StepCall } from "./call.js";
import { ChildLists, digestsOf, inOrderGiven } from "./child-lists.js";
import { Children } from "./children.js";
import type { Deadline, StepFunction } from "./context.js";
import { History, type Match } from "./history.js";
import { Ledger, quietly } from "./ledger.js";
import { type AnyWaitOptions, Awaited, type EventWaitOptions, eventWaitName } from "./listening.js";
import { itemAdvice, parseName, quoted, type StepName } from "./names.js";
import { ChildrenFailed, type Dependency, SignalTimeout, StepFailed } from "./outcomes.js";
import {
  type Placing,
  ServerCalls,
  type StepFields,
  storing,
  type WaitFields,
} from "./server-calls.js";
import { checkedOptions, type StepOptions, StepTimeouts } from "./step-options.js";
import {
  notesJson,
  notesOf,
  resultOfError,
  resultOfValue,
  type StepResult,
  storedValue,
} from "./step-values.js";
import { Stragglers } from "./stragglers.js";
import { type Runnable, Undoing } from "./undoing.js";

// The timer that overtook a step may be set a little after the step is called.
const OVERTAKING_MARGIN_MS = 50;

export class Workflow {
  readonly ledger = new Ledger();
  readonly #server: ServerCalls;
  readonly #children: Children;
  readonly #childLists = new ChildLists();
  readonly #awaitedLists = new ChildLists("signals or events");
  readonly #timeouts: StepTimeouts;
  /** Set if this try is to undo the run's steps. */
  readonly #undoing: Undoing | undefined;
  /** An undoing try has these once it has read its history. */
  #stragglers: Stragglers | undefined;
  #history: History;
  #loading: Promise<void> | undefined;

  constructor(
    private readonly attempt: Attempt,
    private readonly services: WorkerServices,
  ) {
    const { isLegacy, timeoutMs, undoing } = attempt.run;
    this.#history = new History([], isLegacy);
    this.#timeouts = new StepTimeouts(Number(timeoutMs));
    if (undoing) this.#undoing = new Undoing(this.ledger, (runnable) => this.#run(runnable));
    this.#server = new ServerCalls(attempt, services);
    this.#children = new Children(attempt, services, this.ledger, this.#server);
  }

  step(name: StepName, work: StepFunction<unknown>, options?: StepOptions): Promise<unknown> {
    return this.#track(StepKind.FUNCTION, name, async (call) => {
      if (typeof work !== "function") {
        throw new PermanentFailure(
          `step ${quoted(call.id)} takes a function, not the result of a call`,
        );
      }
      const { stored, keyId } = await this.#matchStep(call);
      if (options) call.options = await storing(call.id, () => checkedOptions(options));
      const runnable = { call, keyId, work };
      if (this.#undoing) await this.#undoing.reach(runnable, this.#history);
      if (stored?.state === StepState.CANCELLED) {
        throw this.ledger.fail(
          `step ${quoted(call.id)} was cancelled by a handler in another language, which this SDK cannot replay`,
        );
      }
      const step = stored ?? (await (this.#undoing?.stopReplay() ?? this.#run(runnable)));
      await this.#untilTurn(call, step, stored && this.#untilOvertaken(stored));
      if (step.state === StepState.FAILED) throw new StepFailed(step.name, step.valueJson);
      return storedValue(step);
    });
  }

  wait(name: StepName, until: Deadline): Promise<void> {
    return this.#track(StepKind.TIMER, name, async (call) => {
      await this.#endedWait(call, await this.#matchWait(call), () => deadlineOf(until));
    });
  }

  waitForSignal(name: StepName, timeout: Deadline): Promise<unknown> {
    return this.#track(StepKind.SIGNAL, name, async (call) => {
      const step = await this.#endedWait(call, await this.#matchWait(call), () =>
        deadlineOf(timeout),
      );
      if (step.state === StepState.FAILED) throw new SignalTimeout(step.name);
      return parseJson(step.valueJson);
    });
  }

  waitForEvent(given: StepName, { key = "", ...options }: EventWaitOptions): Promise<unknown> {
    return this.#track(StepKind.EVENT, eventWaitName(given, key), async (call) => {
      const stored = await this.#matchWait(call);
      const { name } = parseName(given);
      const { fields, timeout } = await storing(
        call.id,
        () => new Awaited({ ...options, events: [[name, key]] }),
      );
      const step = await this.#endedWait(call, stored, () => ({
        ...fields,
        ...deadlineOf(timeout),
      }));
      if (step.state === StepState.FAILED) throw new SignalTimeout(name, "the event");
      return parseJson(step.valueJson);
    });
  }

  waitForAny(name: StepName, options: AnyWaitOptions): Promise<unknown> {
    return this.#track(StepKind.ANY, name, async (call) => {
      const stored = await this.#matchWait(call);
      const { fields, timeout, parts } = await storing(call.id, () => new Awaited(options));
      this.#awaitedLists.check(call.id, parts, stored && notesOf(stored).awaited);
      const step = await this.#endedWait(call, stored, () => ({
        ...fields,
        ...deadlineOf(timeout),
        argumentsJson: notesJson({ awaited: parts }),
      }));
      if (step.state === StepState.FAILED)
        throw new SignalTimeout(step.name, "a signal or event for");
      return parseJson(step.valueJson);
    });
  }

  waitForChildren(name: StepName, runs: readonly NewRun[]): Promise<unknown[]> {
    const traceparent = this.#traceparent;
    return this.#track(StepKind.CHILDREN, name, async (call) => {
      const stored = await this.#matchWait(call);
      // A wait that version 0.1 stored has no digests to compare its list with.
      const messages = stored?.isLegacy
        ? []
        : await storing(call.id, () => childMessages(runs, traceparent));
      const digests = digestsOf(messages);
      const storedDigests = stored && notesOf(stored).children;
      if (!this.#history.isLegacy) this.#childLists.check(call.id, digests, storedDigests);
      const fields = () => ({
        children: messages,
        argumentsJson: notesJson({ children: digests }),
      });
      let ended: Dependency[] = [];
      const step = await this.#endedWait(call, stored, fields, async ({ childCount }) => {
        if (childCount) ended = await this.#server.dependencies(call.id);
      });
      const children = storedDigests ? inOrderGiven(ended, digests, storedDigests) : ended;
      if (step.state === StepState.FAILED) throw new ChildrenFailed(step.name, children);
      return children.map(({ result }) => result);
    });
  }

  enqueue(run: NewRun, key: unknown): Promise<RunHandle> {
    if (this.#isTooLate && !this.ledger.runningStep) return tooLate();
    const child = { ...run, traceparent: run.traceparent || this.#traceparent };
    const undoing = this.#undoing;
    // The server adds no child for the handler of an undoing try, and then gives no id.
    const check =
      undoing && (async (added: RunHandle) => (added.id ? added : undoing.stopReplay()));
    return this.ledger.trackEnqueue(
      run.jobType,
      (call) => this.#children.add(call, child, key),
      check,
    );
  }

  dependencies(): Promise<Dependency[]> {
    return this.#server.dependencies();
  }

  /** The first call reads all that earlier tries stored. */
  loadHistory(): Promise<void> | undefined {
    const { stepCount, isLegacy, timeoutMs } = this.attempt.run;
    if (!stepCount) return undefined;
    this.#loading ??= this.#server.steps().then((steps) => {
      this.#history = new History(steps, isLegacy);
      if (this.#undoing)
        this.#stragglers = new Stragglers(this.#history.allToBeUndone, Number(timeoutMs));
    });
    return this.#loading;
  }

  /** Follows the handler. Throws the try's outcome, if that is not the handler's own. */
  async close(hasReturned: boolean): Promise<void> {
    this.ledger.refuseUnawaited(hasReturned);
    // `Promise.all` rejects while its other branches may still reach steps that are to be undone.
    if (!hasReturned && this.#history.countToBeUndone) await this.#undoing?.untilOver();
    // A try that has been told to stop waits for nothing.
    await unlessAborted(this.ledger.untilIdle(), this.attempt.signal).catch(() => {});
    this.ledger.throwIfEnded();
  }

  get #isTooLate(): boolean {
    return this.attempt.handlerReturned && !this.#undoing?.isReaching;
  }

  get #traceparent(): string {
    return currentTraceparent() || this.attempt.run.traceparent;
  }

  #track<T>(kind: StepKind, name: StepName, work: (call: StepCall) => Promise<T>): Promise<T> {
    return this.#isTooLate ? tooLate() : this.ledger.trackStep(kind, name, work);
  }

  async #match(call: StepCall): Promise<Match> {
    await this.loadHistory();
    this.ledger.throwIfEnded();
    const match = this.#history.match(call.id);
    call.id = match.id;
    const owed = this.#stragglers && this.#history.toBeUndone(call.id);
    if (owed) this.#stragglers?.noteCall(owed);
    return match;
  }

  async #matchStep(call: StepCall): Promise<Match> {
    const { id } = call;
    const hasCompany = this.ledger.stepsInFlight.size > 1;
    const match = await this.#match(call);
    // What a function works on cannot be seen, so nothing would tell if the order had changed.
    if (id.number > 1 && (hasCompany || !this.#history.isLegacy)) {
      const fault = `step ${quoted(id)} is repeated with no item, so a later try could mix up its calls`;
      throw this.ledger.fail(`${fault}; ${itemAdvice(id)}`);
    }
    return match;
  }

  /** A wait that nothing awaits is never stored. */
  async #matchWait(call: StepCall): Promise<Step | undefined> {
    await this.ledger.untilAwaited(call);
    return (await this.#match(call)).stored;
  }

  /** Resolves to the step as stored, and rejects if nothing was. */
  #run(runnable: Runnable): Promise<Step> {
    const perform = () => this.#perform(runnable);
    return runnable.call.options?.undo ? this.attempt.holdingCancel(perform) : perform();
  }

  async #perform({ call, keyId, work }: Runnable): Promise<Step> {
    const { attempt, ledger } = this;
    await ledger.beforeEffect(call);
    if (attempt.stopReason) throw new Cancelled(attempt.stopReason);
    if (call.options) {
      const unplaced = { finishOrder: 0, startedAfter: call.startedAfter, keepAttempts: true };
      await this.#server.storeStep(call.id, { ...unplaced, ...this.#optionFields(call, true) });
    }
    const key = stepKey(attempt.run.id, keyId);
    const startedAt = performance.now();
    let value: unknown;
    try {
      value = await ledger.inside(call, () => work({ key }));
    } catch (thrown) {
      // An error that the end of the try brought about says nothing of the step.
      if (attempt.stopReason || ledger.endedWith(thrown) || thrown instanceof Snooze) throw thrown;
      const step = await this.#store(call, startedAt, resultOfError(thrown));
      if (step && step.state !== StepState.STARTED) return step;
      throw thrown;
    }
    const result = resultOfValue(call.id, value, this.#history.isLegacy);
    return (await this.#store(call, startedAt, result)) as Step;
  }

  #store(
    call: StepCall,
    startedAt: number,
    { types, ...result }: StepResult,
  ): Promise<Step | undefined> {
    const overtakenMs = Math.ceil(this.ledger.lastUnpromptedAt - call.madeAt);
    // The server keeps the first notes of a step, so a failure that may be retried sends none.
    const hasNotes = result.outcome !== Outcome.FAILED;
    const notes = { $types: types, $overtakenAfterMs: overtakenMs > 0 ? overtakenMs : undefined };
    return this.#server.storeStep(call.id, {
      ...result,
      ...this.#place(call),
      ...this.#optionFields(call, false),
      argumentsJson: hasNotes ? notesJson(notes) : "",
      durationMs: BigInt(Math.round(performance.now() - startedAt)),
    });
  }

  /** Returns what the server needs of a step's options, and moves the try's own timer to match. */
  #optionFields(call: StepCall, isStart: boolean): StepFields | undefined {
    if (!call.options) return undefined;
    const { undo, retryPolicy, timeoutMs } = call.options;
    const fields = { isStart, retryPolicy, hasUndo: !!undo && call.id.kind !== StepKind.UNDO };
    if (timeoutMs === undefined && !this.#undoing) return fields;
    const leftMs = isStart ? this.#timeouts.begin(call, timeoutMs) : this.#timeouts.end(call);
    this.services.timeOutIn(this.attempt, leftMs);
    return { ...fields, tryTimeoutMs: BigInt(leftMs) };
  }

  /** A step that lost a race to the handler's own timer must lose it again. */
  #untilOvertaken(step: Step): Promise<void> | undefined {
    const overtakenAfterMs = notesOf(step).$overtakenAfterMs;
    return overtakenAfterMs
      ? sleep(overtakenAfterMs + OVERTAKING_MARGIN_MS, this.attempt.signal)
      : undefined;
  }

  /** `read` fetches what else the handler needs, before the wait's turn to be answered. */
  async #endedWait(
    call: StepCall,
    stored: Step | undefined,
    fields: () => WaitFields,
    read?: (step: Step) => Promise<void>,
  ): Promise<Step> {
    const { ledger } = this;
    let step = stored;
    if (!step || step.state === StepState.WAITING) {
      if (this.#undoing) await this.#undoing.stopReplay();
      await unlessAborted(ledger.untilOnlyWait(), this.attempt.signal);
      // Of a wait that is stored, the server needs only what identifies it.
      const request = () => ({ ...(!stored && fields()), ...this.#place(call) });
      step = await this.#server.startWait(call.id, request, !stored);
    }
    if (step.state === StepState.WAITING) {
      ledger.order.release(call);
      await unlessAborted(ledger.untilOnlyWait(), this.attempt.signal);
      throw new Suspended(step.name);
    }
    await this.#untilTurn(call, step, read?.(step));
    return step;
  }

  /** Resolves when the handler may have the call's answer, and not before `delay` has. */
  #untilTurn(call: StepCall, step: Step, delay: Promise<void> | undefined): Promise<void> {
    const stragglers = this.#stragglers?.untilNoneBefore(step);
    const both = stragglers && Promise.all([stragglers, delay]).then(() => {});
    return this.ledger.order.untilTurn(call, step, both ?? delay);
  }

  #place(call: StepCall): Placing {
    return {
      finishOrder: this.ledger.order.reserve(call, this.#history.highestOrder),
      startedAfter: call.startedAfter,
      keepAttempts: !this.#history.isCaughtUp && !this.#undoing,
    };
  }
}

function tooLate(): Promise<never> {
  return quietly(Promise.reject(new Cancelled("lost")));
}

function deadlineOf(when: Deadline): WaitFields {
  if (!(when instanceof Date)) {
    const ms = Math.ceil(Math.max(inRange("the deadline", when, -Infinity, MAX_DELAY_MS), 0));
    return { deadline: { case: "delayMs", value: BigInt(ms) } };
  }
  if (Number.isNaN(when.getTime())) throw invalid("the deadline", "must be a valid Date");
  return { deadline: { case: "deadlineAt", value: timestampFromDate(when) } };
}
