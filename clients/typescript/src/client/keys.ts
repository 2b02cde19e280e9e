/** A run's rates and tags. */

import { invalid } from "../errors.js";
import { refuseUnknown, wellFormed, wholeMs } from "../limits.js";

/** The tries that name `key` may cost at most `limit` in any window of `perMs`. */
export interface RateLimit {
  key: string;
  limit: number;
  perMs: number;
  /** Default 1. */
  cost?: number;
  /** The key spans tenants. */
  shared?: boolean;
}

/** An id may be given as it is, and is stored as text. */
export type Tags = Record<string, string | number | bigint>;

export function ratesOf(rates: readonly RateLimit[]) {
  if (!Array.isArray(rates)) throw invalid("rateLimits", `must be an array, not ${typeof rates}`);
  return rates.map(({ key, limit, perMs, cost = 1, shared, ...unknown }: RateLimit, index) => {
    refuseUnknown(unknown);
    const field = `rateLimits[${index}]`;
    if (typeof key !== "string") throw invalid(`${field}.key`, `must be a string, not ${key}`);
    return {
      key: wellFormed(`${field}.key`, key),
      limit: wholeNumber(`${field}.limit`, limit),
      perMs: wholeMs(`${field}.perMs`, perMs),
      cost: wholeNumber(`${field}.cost`, cost),
      shared,
    };
  });
}

export function tagsOf(tags: Tags): Record<string, string> {
  const texts = Object.entries(tags).map(([name, value]) => {
    const field = `tags.${wellFormed("tags", name)}`;
    if (typeof value === "string") return [name, wellFormed(field, value)];
    return [name, String(typeof value === "bigint" ? value : wholeNumber(field, value))];
  });
  return Object.fromEntries(texts);
}

function wholeNumber(field: string, value: number): bigint {
  if (!Number.isSafeInteger(value)) throw invalid(field, `${value} is not an exact integer`);
  return BigInt(value);
}
