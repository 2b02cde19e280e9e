/** Encodes a value so that it comes back equal, or refuses it and names the part that would not. */

import { LongDecimal, parseJson, stringifyJson } from "./json.js";

// This also ends the search of a value that holds itself.
const MAX_DEPTH = 500;

/** The parts of a value whose types JSON does not keep. It has the shape of the value. */
export type LostTypes = "Date" | "bigint" | "undefined" | { [key: string]: LostTypes };

const ADVICE: Record<string, string> = {
  Date: "use its toISOString() or getTime()",
  Map: "use Object.fromEntries() or an array of its entries",
  Set: "use an array",
  Buffer: "use base64 text",
  Uint8Array: "use base64 text",
  Promise: "await it",
};

/**
 * The JSON of data, a result or a signal, which any language may read. As in `JSON.stringify`, a
 * property that is undefined is left out.
 */
export function encodePlain(value: unknown): string {
  return encode(value, false).json;
}

/** The JSON of a step's value, and what `decodeTyped` needs to make the same value from it. */
export function encodeTyped(value: unknown): { json: string; types: LostTypes | undefined } {
  return encode(value, true);
}

export function decodeTyped(json: string, types: LostTypes | undefined): unknown {
  return types ? restore(parseJson(json), types) : parseJson(json);
}

/** The state of a walk through one value. */
interface Walk {
  readonly keepsTypes: boolean;
  /** The keys and indexes that lead to the present part. */
  readonly path: (string | number)[];
  /** Whether it has met a number that `JSON.stringify` would not write as `stringifyJson` does. */
  hasLongNumber: boolean;
}

function encode(
  value: unknown,
  keepsTypes: boolean,
): { json: string; types: LostTypes | undefined } {
  const walk: Walk = { keepsTypes, path: [], hasLongNumber: false };
  const types = inspect(value, walk);
  // The built-in function is several times faster.
  return { json: walk.hasLongNumber ? stringifyJson(value) : JSON.stringify(value ?? null), types };
}

/** Throws for a part that would not survive. With `keepsTypes`, it returns those that need help. */
function inspect(value: unknown, walk: Walk): LostTypes | undefined {
  const { path, keepsTypes } = walk;
  switch (typeof value) {
    case "string":
    case "boolean":
      return undefined;
    case "number":
      if (Math.abs(value) > Number.MAX_SAFE_INTEGER) walk.hasLongNumber = true;
      if (Number.isFinite(value)) return undefined;
      throw refusal(path, String(value), "use null or text");
    case "bigint":
      walk.hasLongNumber = true;
      return Number.isSafeInteger(Number(value)) ? "bigint" : undefined;
    case "undefined":
      if (keepsTypes || typeof path.at(-1) !== "number") return "undefined";
      throw refusal(path, "undefined", "use null");
    case "object":
      return value === null ? undefined : inspectObject(value, walk);
    default:
      throw refusal(path, `a ${typeof value}`, "leave it out");
  }
}

function inspectObject(value: object, walk: Walk): LostTypes | undefined {
  const { path, keepsTypes } = walk;
  if (value instanceof LongDecimal) {
    walk.hasLongNumber = true;
    return undefined;
  }
  const className = classOf(value);
  if (className === "Date" && keepsTypes) {
    if (Number.isNaN(Number(value))) throw refusal(path, "an invalid Date", "use null");
    return "Date";
  }
  if (className && className !== "Array") {
    const advice = ADVICE[className] ?? "use a plain object or array with what you need of it";
    throw refusal(path, `an instance of ${className}`, advice);
  }
  if (path.length > MAX_DEPTH) throw new TypeError("it holds itself, or is nested too deeply");
  let types: Record<string, LostTypes> | undefined;
  for (const [key, part] of Array.isArray(value) ? value.entries() : Object.entries(value)) {
    path.push(key);
    const lost = inspect(part, walk);
    path.pop();
    if (!lost || !keepsTypes) continue;
    types ??= Object.create(null) as Record<string, LostTypes>;
    types[key] = lost;
  }
  return types;
}

/** Undefined for a plain object. It goes by name, as test runners load code in other realms. */
function classOf(value: object): string | undefined {
  const prototype = Object.getPrototypeOf(value);
  if (!prototype || !Object.getPrototypeOf(prototype)) return undefined;
  return prototype.constructor?.name || "an unnamed class";
}

function refusal(path: readonly (string | number)[], what: string, advice: string): TypeError {
  const parts = path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`));
  const where = parts.join("").replace(/^\./, "") || "it";
  return new TypeError(`${where} is ${what}, which would not come back as it is; ${advice}`);
}

function restore(value: unknown, types: LostTypes): unknown {
  if (types === "Date") return new Date(value as string);
  if (types === "bigint") return BigInt(value as number);
  if (types === "undefined") return undefined;
  const parts = value as Record<string, unknown>;
  for (const [key, lost] of Object.entries(types)) {
    const part = restore(Object.hasOwn(parts, key) ? parts[key] : undefined, lost);
    // An assignment would take the key "__proto__" for the prototype.
    Object.defineProperty(parts, key, {
      value: part,
      enumerable: true,
      writable: true,
      configurable: true,
    });
  }
  return parts;
}
