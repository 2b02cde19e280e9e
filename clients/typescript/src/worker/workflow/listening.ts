/** What `waitForEvent` and `waitForAny` ask for. */

import { inspect } from "node:util";
import { digest } from "../../ids.js";
import { inRange, MAX_DELAY_MS, refuseUnknown } from "../../limits.js";
import { PermanentFailure } from "../try-result.js";
import type { Deadline } from "./context.js";
import { keyText, type StepName } from "./names.js";
import type { WaitFields } from "./server-calls.js";

const MAX_NAME_CHARS = 200;
// How much of an event's name is kept in front of a digest.
const KEPT_CHARS = 100;

/** Text or an integer, so that 42 and "42" are one key in every language. */
export type EventKey = string | number | bigint;

interface ListeningOptions {
  timeout: Deadline;
  /** Events count from this long before the root run was made. */
  lookBackMs?: number;
}

export interface EventWaitOptions extends ListeningOptions {
  /** Default: none, which matches only events that have none. */
  key?: EventKey;
}

export interface AnyWaitOptions extends ListeningOptions {
  signals?: readonly string[];
  events?: readonly (readonly [name: string, key: EventKey])[];
}

/** The signal or event that ended a `waitForAny`. */
export interface Arrival<Data = unknown> {
  readonly name: string;
  /** The event's key; absent for a signal. */
  readonly key?: string;
  readonly data: Data;
}

/** What one wait is for. The constructor throws if that is faulty. */
export class Awaited {
  readonly timeout: Deadline;
  readonly fields: WaitFields;
  /** A line of text for each signal and event, which tells the calls of a loop apart. */
  readonly parts: string[];

  constructor({ signals = [], events = [], timeout, lookBackMs = 0, ...unknown }: AnyWaitOptions) {
    refuseUnknown(unknown);
    if (!Array.isArray(signals) || !events.every(Array.isArray)) {
      throw new PermanentFailure("signals is a list of names, and events one of [name, key] pairs");
    }
    const awaited = events.map(([name, key]) => ({ name, key: eventKey(key) }));
    const lookBack = BigInt(Math.ceil(inRange("lookBackMs", lookBackMs, 0, MAX_DELAY_MS)));
    this.timeout = timeout;
    this.fields = { signals: [...signals], events: awaited, lookBackMs: lookBack };
    this.parts = [...signals, ...awaited.map(({ name, key }) => `${name}\x1f${key}`)];
  }
}

function eventKey(key: unknown): string {
  const text = keyText(key);
  if (text !== undefined) return text;
  throw new PermanentFailure(`an event's key must be text or an integer, not ${inspect(key)}`);
}

/** The key is a part of the wait's name, so waits for different keys are matched in any order. */
export function eventWaitName(given: StepName, key: EventKey): StepName {
  if (typeof given === "object" && given !== null) {
    return { ...given, name: eventWaitName(given.name, key) as string };
  }
  const text = keyText(key);
  // The wait itself refuses these.
  if (typeof given !== "string" || !given || text === undefined) return given;
  const whole = text ? `${given}[${text}]` : given;
  if (!given.includes("[") && [...whole].length <= MAX_NAME_CHARS) return whole;
  return `${[...given].slice(0, KEPT_CHARS).join("")}#${digest(`${given}\x1f${text}`).slice(0, 32)}`;
}
