/** What steps and waits resolve and reject with. */

import { JobState } from "../../gen/dueline/v1/status_pb.js";
import { parseJson } from "../../json.js";
import { PermanentFailure } from "../try-result.js";

// Enough to see a pattern; `ChildrenFailed.children` has them all.
const MAX_CHILDREN_NAMED = 3;
const MAX_CAUSE_CHARS = 200;

/** A run that this one waited for. */
export class Dependency<Result = unknown> {
  constructor(
    readonly runId: string,
    readonly state: JobState,
    /** The text that its last try stored; empty if it had none. */
    readonly info: string,
  ) {}

  get succeeded(): boolean {
    return this.state === JobState.SUCCEEDED;
  }

  /** What it returned, as a JSON value or a raw handler's text; undefined if it did not succeed. */
  get result(): Result | undefined {
    return this.succeeded ? (jsonOrText(this.info || "null") as Result) : undefined;
  }
}

/** It comes again on every try, so that a handler may act on it. Uncaught, it fails the run. */
export abstract class StoredFailure extends PermanentFailure {
  constructor(
    /** The name of the step or the wait. */
    readonly step: string,
    message: string,
  ) {
    super(message, { info: { step } });
  }
}

/** A step threw `PermanentFailure`, or threw with no retry left. */
export class StepFailed extends StoredFailure {
  override readonly name = "StepFailed";
  /** What was stored of the error: its `message`, `type`, `classes` and `code`, and a `Failure`'s info. */
  readonly details: Readonly<Record<string, unknown>>;

  constructor(step: string, info: string, what = "step") {
    super(step, `${what} ${JSON.stringify(step)} failed: ${failureMessage(info)}`);
    this.details = asObject(info);
  }

  /** Whether the step threw an error of this class or a subclass. Classes are told by name. */
  threw(errorClass: abstract new (...args: never) => Error): boolean {
    const { classes, type } = this.details;
    return Array.isArray(classes) ? classes.includes(errorClass.name) : type === errorClass.name;
  }
}

/** No signal or event came in time. */
export class SignalTimeout extends StoredFailure {
  override readonly name = "SignalTimeout";

  constructor(step: string, awaited = "the signal") {
    super(step, `${awaited} ${JSON.stringify(step)} did not come in time`);
  }
}

/** All the children of a wait have ended, and some did not succeed. */
export class ChildrenFailed extends StoredFailure {
  override readonly name = "ChildrenFailed";

  constructor(
    step: string,
    /** Every child, in the order given. */
    readonly children: readonly Dependency[],
  ) {
    const failed = children.filter(({ succeeded }) => !succeeded);
    const counts = `${failed.length} of the ${children.length} children`;
    const named = failed.slice(0, MAX_CHILDREN_NAMED).map(inWords).join("; ");
    super(step, `${counts} of ${JSON.stringify(step)} did not succeed: ${named}`);
  }
}

/** A failure's info may be any text, but a step stores an object. */
export function asObject(info: string): Record<string, unknown> {
  const value = jsonOrText(info);
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  return isObject ? (value as Record<string, unknown>) : { message: info };
}

function failureMessage(info: string): string {
  const { message } = asObject(info);
  return typeof message === "string" ? message : info;
}

function inWords({ runId, state, info }: Dependency): string {
  const cause = info && ` (${failureMessage(info).slice(0, MAX_CAUSE_CHARS).toWellFormed()})`;
  return `${runId} ${JobState[state].toLowerCase()}${cause}`;
}

export function jsonOrText(info: string): unknown {
  try {
    return parseJson(info);
  } catch {
    return info;
  }
}
