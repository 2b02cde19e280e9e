import type { Socket } from "node:net";
import * as grpc from "@grpc/grpc-js";
import { DuelineError } from "../errors.js";

/** A channel to one address, whose sockets end when it does. */
export class Channel {
  readonly client: grpc.Client;
  /** Whether the server is known to be as new as the SDK. */
  isVersionChecked = false;
  readonly #sockets = new Set<Socket>();
  #callsInFlight = 0;
  #closed = false;

  constructor(
    readonly address: string,
    readonly metadata: grpc.Metadata,
    credentials: grpc.ChannelCredentials,
    options: grpc.ChannelOptions,
  ) {
    const watched = watchingSockets(credentials, (socket) => this.#adopt(socket));
    this.client = new grpc.Client(address, watched, options);
  }

  /** Takes no more calls, and disconnects once those in flight have ended. */
  close(): void {
    if (!this.#closed) this.client.close();
    this.#closed = true;
    if (!this.#callsInFlight) for (const socket of this.#sockets) socket.destroy();
  }

  refuseIfClosed(): void {
    if (this.#closed)
      throw new DuelineError("UNAVAILABLE", `${this.address}: the connection failed`);
  }

  addCall(): void {
    this.#callsInFlight++;
  }

  endCall(): void {
    this.#callsInFlight--;
    if (this.#closed) this.close();
  }

  #adopt(socket: Socket): void {
    this.#sockets.add(socket);
    socket.once("close", () => this.#sockets.delete(socket));
    if (this.#closed) socket.destroy();
  }
}

/**
 * grpc-js waits for ever for a silent peer to finish a handshake or a shutdown. Each try at a frozen
 * server would leak a socket, and over TLS would keep the process from exiting. Credentials are
 * the one place where it shows its sockets.
 */
function watchingSockets(
  credentials: grpc.ChannelCredentials,
  onSocket: (socket: Socket) => void,
): grpc.ChannelCredentials {
  const watching: grpc.ChannelCredentials = Object.create(credentials);
  watching._createSecureConnector = (...settings) => {
    const connector = credentials._createSecureConnector(...settings);
    const connect = connector.connect.bind(connector);
    connector.connect = (socket) => {
      const connecting = connect(socket);
      onSocket(socket);
      return connecting;
    };
    return connector;
  };
  return watching;
}
