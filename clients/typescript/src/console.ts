/** Where warnings go, unless the program takes them itself. */

import { format } from "node:util";

// Every control character but a newline or a tab, and those that reorder text.
const OBEYED_BY_TERMINALS = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

/** An error may quote a run's data, so whatever a terminal would obey is spelled out. */
export function warnOnConsole(message: string, cause?: unknown): void {
  const text = format("dueline: %s", message, ...(cause === undefined ? [] : [cause]));
  console.warn(text.replace(OBEYED_BY_TERMINALS, spelledOut));
}

function spelledOut(character: string): string {
  const hex = character.charCodeAt(0).toString(16);
  return hex.length > 2 ? `\\u${hex.padStart(4, "0")}` : `\\x${hex.padStart(2, "0")}`;
}
