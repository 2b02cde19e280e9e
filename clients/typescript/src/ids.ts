import { createHash } from "node:crypto";
import { StepKind } from "./gen/dueline/v1/workflow_pb.js";

export function stepKey(
  runId: string,
  step: { kind?: StepKind; name: string; item: string; number: number },
): string {
  const { kind, name, item, number } = step;
  const path = item ? `item/${name}\x1f${item}` : `step/${number}/${name}`;
  return derivedId(runId, kind === StepKind.UNDO ? `undo/${path}` : path);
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
