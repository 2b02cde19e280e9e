import type { Channel } from "./channel.js";
import type { Endpoint } from "./endpoint.js";

// By default nginx allows 128 calls at once on a connection, and other calls need room too.
const MAX_POLLS_PER_CHANNEL = 64;

/**
 * The channels to one address. The first carries every ordinary call. Long polls that do not fit
 * on it get further channels, each of which closes when its last poll ends.
 */
export class ChannelPool {
  readonly #first: Channel;
  readonly #pollCounts = new Map<Channel, number>();

  constructor(
    private readonly endpoint: Endpoint,
    private readonly addressIndex: number,
  ) {
    this.#first = endpoint.open(addressIndex);
    this.#pollCounts.set(this.#first, 0);
  }

  /** Calls `work` with a channel that has room for it. */
  async use<T>(isLongPoll: boolean, work: (channel: Channel) => Promise<T>): Promise<T> {
    if (!isLongPoll) return work(this.#first);
    const withRoom = [...this.#pollCounts].find(([, count]) => count < MAX_POLLS_PER_CHANNEL);
    const channel = withRoom?.[0] ?? this.endpoint.open(this.addressIndex);
    this.#countPolls(channel, +1);
    try {
      return await work(channel);
    } finally {
      this.#countPolls(channel, -1);
    }
  }

  close(): void {
    for (const channel of this.#pollCounts.keys()) channel.close();
  }

  #countPolls(channel: Channel, change: number): void {
    const count = (this.#pollCounts.get(channel) ?? 0) + change;
    this.#pollCounts.set(channel, count);
    if (count || channel === this.#first) return;
    this.#pollCounts.delete(channel);
    channel.close();
  }
}
