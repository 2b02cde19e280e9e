/**
 * Makes the compiler refuse a declared type that JSON would not deliver. Each check is `unknown`
 * for a good type, and otherwise an object type that no argument has, whose text is the message.
 */

import type { LongDecimal } from "./json.js";

/** The parts of `T` that would arrive as something else. It looks six levels deep. */
type UnfitParts<
  T,
  Kept = never,
  Whole = T,
  Depth extends unknown[] = [],
> = Depth["length"] extends 6
  ? never
  : T extends Kept | string | number | boolean | null | undefined
    ? never
    : T extends bigint | LongDecimal
      ? number extends Whole
        ? never
        : T
      : T extends readonly (infer Item)[]
        ? UnfitParts<Item, Kept, Item, [...Depth, 0]>
        : T extends object
          ? [Methods<T>] extends [never]
            ? { [Key in keyof T]-?: UnfitParts<T[Key], Kept, T[Key], [...Depth, 0]> }[keyof T]
            : T
          : never;

type Methods<T> = {
  [Key in keyof T]-?: unknown extends T[Key] ? never : Extract<T[Key], (...args: never) => unknown>;
}[keyof T];

/**
 * The compiler leaves an `any` branch out when it bounds an unresolved conditional type. So code
 * that is generic over the data passes the check.
 */
// biome-ignore lint/suspicious/noExplicitAny: See above.
type AnyUnlessNever<Parts> = [Parts] extends [never] ? never : any;

type Refuse<Parts, Message extends string> = [AnyUnlessNever<Parts>] extends [never]
  ? unknown
  : { [Key in Message]: Parts };

/** Requires that a value of type `T` comes back from JSON as a `T`. */
export type PlainJson<T> = Refuse<
  UnfitParts<T>,
  "JSON does not keep this type: use plain data, and declare a bigint as `number | bigint`"
>;

/** As `PlainJson`, but bytes are sent as they are. */
export type Sendable<Data> = PlainJson<Exclude<Data, ArrayBuffer | ArrayBufferView>>;

/** `enqueue` sends a string as it is, so a handler would get whatever that text says as JSON. */
export type Receivable<Data> = PlainJson<Data> &
  Refuse<
    unknown extends Data ? never : [Data] extends [string] ? Data : never,
    "a string is sent as text and not as JSON: put it in an object, or use handleRaw"
  >;

/** A result of undefined arrives as null, which matters if there are other results to tell it from. */
export type Returnable<Result> = PlainJson<Result> &
  Refuse<
    null extends Result ? never : undefined extends Result ? Exclude<Result, void> : never,
    "a result of undefined arrives as null: return null in its place"
  >;

/** Requires that a step can give back a value of type `T`. */
export type Storable<T> = Refuse<
  UnfitParts<T, Date | bigint | LongDecimal>,
  "a step cannot store this type: return plain data, Dates and bigints"
>;
