import { createHash } from "node:crypto";

/**
 * The same UUID (version 8) on every try, and in every SDK. It starts as the parent's does, to
 * sort beside it.
 */
export function childId(parentId: string, key: string | number): string {
  const kind = typeof key === "number" ? "ordinal" : "key";
  const hex = createHash("sha256").update(`${parentId}/${kind}/${key}`).digest("hex");
  return `${parentId.slice(0, 13)}-8${hex.slice(0, 3)}-8${hex.slice(3, 6)}-${hex.slice(6, 18)}`;
}
