import { inspect } from "node:util";
import type { status } from "@grpc/grpc-js";

/** The name of a gRPC status code. */
export type Code = Exclude<keyof typeof status, "OK">;

/** A call was refused, by the SDK or the server, or could not be made. */
export class DuelineError extends Error {
  override readonly name: string = "DuelineError";

  constructor(
    readonly code: Code,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function invalid(field: string, cause: string): DuelineError {
  return new DuelineError("INVALID_ARGUMENT", `${field}: ${cause}`);
}

/** Whether the server could not be reached, as against having refused. */
export function isOutage(error: unknown): error is DuelineError {
  return (
    error instanceof DuelineError &&
    (error.code === "UNAVAILABLE" || error.code === "DEADLINE_EXCEEDED")
  );
}

/** Text for anything that can be thrown, even a value whose getters throw. */
export function textOf(thrown: unknown): string {
  try {
    if (thrown instanceof Error) return String(thrown.message);
    return typeof thrown === "string" ? thrown : inspect(thrown);
  } catch {
    return "(it cannot be printed)";
  }
}
