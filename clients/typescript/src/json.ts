import { isInteger, parse, stringify } from "lossless-json";

/** As `JSON.parse`, but an integer that a number cannot hold exactly becomes a bigint. */
export function parseJson(text: string): unknown {
  return parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
}

/** As `JSON.stringify`, but it writes bigints, and throws on what that would lose, such as NaN. */
export function stringifyJson(value: unknown): string {
  const text = stringify(value ?? null, refuseLossy);
  if (text === undefined) throw new TypeError(`JSON has no form for a ${typeof value}`);
  return text;
}

function parseNumber(digits: string): number | bigint {
  const number = Number(digits);
  return Number.isSafeInteger(number) || !isInteger(digits) ? number : BigInt(digits);
}

/** These would otherwise arrive as null or {}. */
function refuseLossy(_key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no form for ${value}`);
  }
  if (value instanceof Map || value instanceof Set || value instanceof Promise) {
    throw new TypeError(`JSON has no form for a ${value.constructor.name}`);
  }
  return value;
}
