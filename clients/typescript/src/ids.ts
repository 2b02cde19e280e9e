import { createHash } from "node:crypto";

export function stepKey(
  runId: string,
  step: { name: string; item: string; number: number },
): string {
  const { name, item, number } = step;
  return derivedId(runId, item ? `item/${name}\x1f${item}` : `step/${number}/${name}`);
}

/** The SHA-256 of the parts, joined, in hexadecimal. */
export function digest(...parts: (string | Uint8Array)[]): string {
  return parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");
}

/**
 * The same UUID (version 8) on every try, and in every SDK. It starts as the run's does, to sort
 * beside it.
 */
function derivedId(runId: string, path: string): string {
  const hex = digest(`${runId}/${path}`);
  return `${runId.slice(0, 13)}-8${hex.slice(0, 3)}-8${hex.slice(3, 6)}-${hex.slice(6, 18)}`;
}
