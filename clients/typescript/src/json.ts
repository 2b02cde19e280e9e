import { isInteger, type NumberStringifier, parse, stringify } from "lossless-json";

// C and other languages print a double with this many digits.
const DOUBLE_DIGITS = 17;
// A `number` holds any JSON number of up to 15 digits with no exponent. This finds all the others.
const MAY_HAVE_LONG_NUMBER = /(?:^|[:,[])\s*-?(?:[\d.]{16}|[\d.]+e)/i;

/**
 * A JSON number with more digits than a `number` holds. As text, and when it is sent on, it has
 * every digit. In arithmetic it is the nearest `number`.
 */
export class LongDecimal extends Number {
  constructor(readonly digits: string) {
    super(digits);
  }

  override toString(): string {
    return this.digits;
  }

  /** `JSON.stringify` could keep the digits only in a string. */
  toJSON(): string {
    return this.digits;
  }
}

const NUMBER_FORMS: NumberStringifier[] = [
  { test: (value) => value instanceof LongDecimal, stringify: String },
  // Without an exponent it would come back as a bigint, and with other digits.
  {
    test: (value) => Number.isInteger(value) && !Number.isSafeInteger(value),
    stringify: (value) => (value as number).toExponential(),
  },
];

/** As `JSON.parse`, but what a `number` cannot hold exactly becomes a bigint or a `LongDecimal`. */
export function parseJson(text: string): unknown {
  // The built-in parser is several times faster.
  if (!MAY_HAVE_LONG_NUMBER.test(text)) return JSON.parse(text);
  return parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
}

/** As `JSON.stringify`, but it writes bigints, and throws on what that would lose, such as NaN. */
export function stringifyJson(value: unknown): string {
  const text = stringify(value ?? null, refuseLossy, undefined, NUMBER_FORMS);
  if (text === undefined) throw new TypeError(`JSON has no form for a ${typeof value}`);
  return text;
}

function parseNumber(digits: string): number | bigint | LongDecimal {
  const number = Number(digits);
  if (isInteger(digits)) return Number.isSafeInteger(number) ? number : BigInt(digits);
  if (String(number) === digits) return number;
  const spellings = [String(number), number.toPrecision(DOUBLE_DIGITS)];
  const isExact = spellings.map(significantDigits).includes(significantDigits(digits));
  return isExact ? number : new LongDecimal(digits);
}

function significantDigits(number: string): string {
  return /[1-9](\d*[1-9])?/.exec(number.replace(/e.*|\D/gi, ""))?.[0] ?? "";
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
