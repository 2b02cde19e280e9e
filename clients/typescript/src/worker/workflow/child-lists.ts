import type { RunMessage } from "../../client/new-run.js";
import { PermanentFailure } from "../try-result.js";
import { labelOf } from "./call.js";
import { childDigest } from "./children.js";
import { itemAdvice, type StepId } from "./names.js";

/** Compares the lists that this try gives to one kind of wait with those that were stored. */
export class ChildLists {
  /** For each name that has no item: the lists of this try, and whether one was stored otherwise. */
  readonly #byName = new Map<string, { lists: Set<string>; hasChanged: boolean }>();

  constructor(private readonly listed = "children") {}

  /**
   * One list may change, as when it shrinks because its children ran. But in a loop, a changed list
   * means that a call has been matched with another's children.
   */
  check(id: StepId, digests: readonly string[], stored: readonly string[] | undefined): void {
    if (id.item) return;
    const seen = this.#byName.get(id.name) ?? { lists: new Set(), hasChanged: false };
    this.#byName.set(id.name, seen);
    seen.lists.add(unordered(digests));
    seen.hasChanged ||= stored !== undefined && unordered(stored) !== unordered(digests);
    if (seen.hasChanged && seen.lists.size > 1) {
      const fault = `${labelOf(id)} is repeated, with other ${this.listed} than on an earlier try`;
      throw new PermanentFailure(`${fault}; ${itemAdvice(id)}`);
    }
  }
}

export function digestsOf(children: readonly RunMessage[]): string[] {
  return children.map((child) => childDigest(child).slice(0, 12));
}

/** If this try lists the stored children in another order, their results follow it. */
export function inOrderGiven<T>(
  results: T[],
  digests: readonly string[],
  stored: readonly string[],
): T[] {
  if (unordered(digests) !== unordered(stored)) return results;
  const byDigest = new Map(stored.map((each) => [each, [] as T[]]));
  for (const [index, each] of stored.entries()) byDigest.get(each)?.push(results[index] as T);
  return digests.map((each) => byDigest.get(each)?.shift() as T);
}

function unordered(digests: readonly string[]): string {
  return digests.toSorted().join();
}
