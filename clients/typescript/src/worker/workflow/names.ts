/** How steps and waits are named, and told apart within a run. */

import { inspect } from "node:util";
import type { StepKind } from "../../gen/dueline/v1/workflow_pb.js";
import { digest } from "../../ids.js";
import { PermanentFailure } from "../try-result.js";

// The server stores only such items, so any other is replaced by its digest.
const STORABLE_ITEM = /^\P{Cc}{1,200}$/u;

/**
 * A name; or a name with the item that the call works on, such as a user's id. Calls with an item
 * are matched with stored ones in any order.
 */
export type StepName = string | { name: string; item: string | number | bigint };

/** Identifies a step or a wait within its run. */
export interface StepId {
  readonly kind: StepKind;
  readonly name: string;
  /** Empty if it has none. */
  readonly item: string;
  readonly number: number;
}

export function parseName(given: StepName): Pick<StepId, "name" | "item"> {
  const hasItem = typeof given === "object" && given !== null;
  const name = hasItem ? given.name : given;
  if (typeof name !== "string" || !name || !name.isWellFormed()) {
    throw new PermanentFailure(`a step or a wait takes its name first, but got ${inspect(given)}`);
  }
  if (!hasItem) return { name, item: "" };
  for (const option of ["undo", "retryPolicy", "timeoutMs"].filter((each) => each in given)) {
    throw new PermanentFailure(
      `the ${option} of ${JSON.stringify(name)} belongs in the third argument of ctx.step`,
    );
  }
  const item = keyText(given.item);
  if (item === undefined) {
    const what = `the item of ${JSON.stringify(name)}`;
    throw new PermanentFailure(`${what} must be text or an integer, not ${inspect(given.item)}`);
  }
  return { name, item: STORABLE_ITEM.test(item) ? item : `#${digest(item).slice(0, 32)}` };
}

/** An item or a child's key as text; undefined if different values could give the same text. */
export function keyText(value: unknown): string | undefined {
  if (typeof value === "string") return value.isWellFormed() ? value : undefined;
  return typeof value === "bigint" || Number.isSafeInteger(value) ? String(value) : undefined;
}

export function quoted({ name, item }: Pick<StepId, "name" | "item">): string {
  return JSON.stringify(name) + (item && ` (item ${JSON.stringify(item)})`);
}

export function itemAdvice({ name }: Pick<StepId, "name">): string {
  return `give each call an item, as in { name: ${JSON.stringify(name)}, item: user.id }`;
}

/** Counts how often it has been given each list of values. */
export class Tally {
  readonly #counts = new Map<string, number>();

  /** Returns the new count. */
  add(...values: (string | number)[]): number {
    const count = this.countOf(...values) + 1;
    this.#counts.set(JSON.stringify(values), count);
    return count;
  }

  countOf(...values: (string | number)[]): number {
    return this.#counts.get(JSON.stringify(values)) ?? 0;
  }
}
