import { DuelineError, isOutage, textOf } from "../errors.js";
import type { RunHandle } from "./handle.js";

/** `enqueueMany` stored its first batches, and then failed or was aborted. */
export class PartlyEnqueued extends DuelineError {
  override readonly name = "PartlyEnqueued";

  constructor(
    /** The handles of the first items of the list, which are on disk. */
    readonly stored: readonly RunHandle[],
    cause: unknown,
  ) {
    // The server counts from the start of the batch, and the caller from the start of the list.
    const why = textOf(cause).replace(
      /^runs\[(\d+)\]/,
      (_, index) => `runs[${stored.length + Number(index)}]`,
    );
    const isAnswer = cause instanceof DuelineError;
    const doubt = !isAnswer || isOutage(cause) ? ", and this batch may have been" : "";
    const message = `${why} (the ${stored.length} runs before this batch were stored${doubt})`;
    super(isAnswer ? cause.code : "CANCELLED", message, { cause });
  }
}
