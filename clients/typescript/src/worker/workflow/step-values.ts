/** How a step's value or error is stored, and what the handler gets from the stored step. */

import { textOf } from "../../errors.js";
import { Outcome } from "../../gen/dueline/v1/status_pb.js";
import type { Step } from "../../gen/dueline/v1/workflow_pb.js";
import { stringifyJson } from "../../json.js";
import { MAX_RESULT_BYTES } from "../../limits.js";
import { decodeTyped, encodeTyped, type LostTypes } from "../../values.js";
import { PermanentFailure, resultOfThrow } from "../try-result.js";
import { quoted, type StepId } from "./names.js";
import { asObject } from "./outcomes.js";

/**
 * What this SDK keeps in a step's `arguments_json`, so that its value can stay plain JSON. The `$`
 * sets its own keys apart from the argument names that Python stores there.
 */
export interface Notes {
  $types?: LostTypes;
  /** The handler went on without this step after so long, as when a timer wins a race with it. */
  $overtakenAfterMs?: number;
  /** For a wait for children, a digest of each. Every SDK writes these. */
  children?: string[];
  /** For a `waitForAny`, its signals and events. */
  awaited?: string[];
}

export interface StepResult {
  readonly outcome: Outcome;
  readonly valueJson: string;
  readonly types?: LostTypes;
}

export function notesOf(step: Step): Notes {
  return step.argumentsJson ? asObject(step.argumentsJson) : {};
}

export function notesJson(notes: Notes): string {
  const text = JSON.stringify(notes);
  return text === "{}" ? "" : text;
}

/**
 * A value that cannot be stored fails the run for good: a retry would only repeat the work. A run
 * that began under version 0.1 goes on getting whatever JSON makes of its values.
 */
export function resultOfValue(id: StepId, value: unknown, isLegacy: boolean): StepResult {
  const what = `the value of step ${quoted(id)}`;
  let encoded: { json: string; types?: LostTypes };
  try {
    encoded = isLegacy ? { json: stringifyJson(value) } : encodeTyped(value);
  } catch (error) {
    throw new PermanentFailure(`${what} cannot be encoded as JSON: ${textOf(error)}`);
  }
  const size = Buffer.byteLength(encoded.json);
  if (size > MAX_RESULT_BYTES)
    throw new PermanentFailure(`${what} is ${size} bytes, over the limit of 256 KiB`);
  return { outcome: Outcome.SUCCEEDED, valueJson: encoded.json, types: encoded.types };
}

export function resultOfError(thrown: unknown): StepResult {
  const { outcome, info } = resultOfThrow(thrown);
  const identity = thrown instanceof Error ? identityOf(thrown) : {};
  return { outcome, valueJson: stringifyJson({ ...identity, ...asObject(info) }) };
}

export function storedValue(step: Step): unknown {
  return decodeTyped(step.valueJson, notesOf(step).$types);
}

/** What a handler may test of an error, since later tries do not have the error itself. */
function identityOf(error: Error & { code?: unknown }): Record<string, unknown> {
  const classes: string[] = [];
  for (let each = error.constructor; each?.prototype; each = Object.getPrototypeOf(each))
    classes.push(each.name);
  const { name, code } = error;
  return {
    type: String(name),
    classes,
    code: typeof code === "string" || Number.isFinite(code) ? code : undefined,
  };
}
