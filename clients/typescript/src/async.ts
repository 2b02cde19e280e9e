/** Promises that end on a timer or a signal, and leave neither a timer nor a listener behind. */

// A short first delay hides a brief outage. The longest bounds how late a recovery is noticed.
const MIN_RETRY_DELAY_MS = 50;
const MAX_RETRY_DELAY_MS = 2_000;

/** How long to wait before trying again. It is 0 until every address has been tried. */
export function retryDelayMs(failures: number, addresses: number): number {
  if (failures % addresses) return 0;
  const longest = Math.min(
    MIN_RETRY_DELAY_MS * 2 ** (failures / addresses - 1),
    MAX_RETRY_DELAY_MS,
  );
  return (longest * (1 + Math.random())) / 2;
}

/** Settles as `work` does, unless the signal comes first: then it rejects with its reason. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Waits for the first of `events`, but no longer than `ms`. */
export async function firstWithin(ms: number, ...events: Promise<unknown>[]): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const elapsed = new Promise((resolve) => {
    timer = setTimeout(resolve, ms);
  });
  try {
    await Promise.race([elapsed, ...events]);
  } finally {
    clearTimeout(timer);
  }
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  const elapsed = new Latch();
  const timer = setTimeout(elapsed.open, ms);
  return unlessAborted(elapsed.opened, signal).finally(() => clearTimeout(timer));
}

/** A promise that its owner resolves by calling `open`. */
export class Latch {
  open!: () => void;
  readonly opened = new Promise<void>((resolve) => {
    this.open = () => resolve();
  });
}

/** Lets callers wait for a state whose owner calls `notify` whenever it changes. */
export class Condition {
  #changed: Latch | undefined;

  notify(): void {
    this.#changed?.open();
    this.#changed = undefined;
  }

  async until(holds: () => boolean): Promise<void> {
    while (!holds()) {
      this.#changed ??= new Latch();
      await this.#changed.opened;
    }
  }
}

/** Runs at most `room` pieces of work at once, in the order given. */
export class Semaphore {
  readonly #waiting: (() => void)[] = [];

  constructor(private room: number) {}

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (--this.room < 0) await new Promise<void>((start) => this.#waiting.push(start));
    try {
      return await work();
    } finally {
      this.room++;
      this.#waiting.shift()?.();
    }
  }
}
