/** Where the servers are, and how to open a channel to one. */

import * as grpc from "@grpc/grpc-js";
import { type Code, DuelineError, invalid } from "../errors.js";
import { MAX_REQUEST_BYTES, refuseUnknown } from "../limits.js";
import { Channel } from "./channel.js";
import { isLocal, proxyRefusal } from "./proxies.js";
import { credentialsFor, type TlsOptions, tlsFromEnvironment } from "./tls.js";

export interface ConnectionOptions {
  /** `HOST:PORT`, or several to fail over between. Default: `DUELINE_ADDRESS`, or 127.0.0.1:7717. */
  address?: string | readonly string[];
  /** Default: `DUELINE_TOKEN`. */
  token?: string;
  /** Default: what `DUELINE_TLS` and the `DUELINE_TLS_*` variables say, or else plain text. */
  tls?: boolean | TlsOptions;
}

const DEFAULT_PORT = "7717";
const HOST_AND_PORT = /^(\[[^\]\s]+\]|[^:/\s]+)(?::(\d{1,5}))?$/;
const RESOLVER_SCHEME = /^(dns|unix|ipv4|ipv6):/;

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  // A new channel must mean a new connection, or it would inherit a dead one.
  "grpc.use_local_subchannel_pool": 1,
  // The answers to a full batch can pass gRPC's default of 4 MiB.
  "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
  // Pings during a call find a silently dead connection well inside the default timeout.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 5_000,
  // The SDK knows which calls are safe to repeat; gRPC's own retries would only buffer them.
  "grpc.enable_retries": 0,
};

/** The addresses and credentials shared by clients and workers, checked when it is made. */
export class Endpoint {
  readonly addresses: readonly string[];
  readonly #token: string;
  readonly #credentials: grpc.ChannelCredentials;
  readonly #options = { ...CHANNEL_OPTIONS };

  constructor({ address, token, tls, ...unknown }: ConnectionOptions) {
    refuseUnknown(unknown);
    this.addresses = addressesIn(address || process.env.DUELINE_ADDRESS || "127.0.0.1");
    this.#token = (token ?? process.env.DUELINE_TOKEN ?? "").trim();
    if (/[^ -~]/.test(this.#token)) throw invalid("token", "holds characters that no token has");
    const settings = tls === true ? {} : (tls ?? tlsFromEnvironment()) || undefined;
    this.#credentials = settings ? credentialsFor(settings) : grpc.credentials.createInsecure();
    if (settings?.serverName) {
      this.#options["grpc.ssl_target_name_override"] = settings.serverName;
    }
  }

  /** Opens a channel to the address at this index, which wraps around. */
  open(addressIndex: number): Channel {
    const address = this.addresses[addressIndex % this.addresses.length] as string;
    // The token goes as metadata, since gRPC's call credentials would work only over TLS.
    const metadata = new grpc.Metadata();
    if (this.#token) metadata.set("authorization", `Bearer ${this.#token}`);
    const options = { ...this.#options, "grpc.enable_http_proxy": isLocal(address) ? 0 : 1 };
    return new Channel(address, metadata, this.#credentials, options);
  }
}

export function codeName(code: number): Code {
  return (grpc.status[code] ?? "UNKNOWN") as Code;
}

/** Whether the peer reset the call's HTTP/2 stream, which is how a proxy breaks one off. */
export function isReset({ code, details }: grpc.StatusObject): boolean {
  return code === grpc.status.INTERNAL && details.includes("RST_STREAM");
}

/** The SDK's error for a failed call. Trouble in reaching a server names the server. */
export function translate(status: grpc.StatusObject, address: string): DuelineError {
  // A call can end in these ways when its server or a proxy shuts down.
  const isCutOff = status.code === grpc.status.CANCELLED || isReset(status);
  const [code, message] = proxyRefusal(status.details) ?? [
    isCutOff ? "UNAVAILABLE" : codeName(status.code),
    status.details,
  ];
  const namesServer = code === "UNAVAILABLE" || code === "DEADLINE_EXCEEDED";
  return new DuelineError(code, namesServer ? `${address}: ${message}` : message);
}

function addressesIn(given: string | readonly string[]): string[] {
  const parts = typeof given === "string" ? given.split(",") : given;
  const addresses = parts.map((part) => part.trim()).filter(Boolean);
  if (!addresses.length) throw invalid("address", `${JSON.stringify(given)} names no server`);
  return addresses.map((address) => {
    const [, host, port = DEFAULT_PORT] = HOST_AND_PORT.exec(address) ?? [];
    if (host && Number(port) > 0 && Number(port) < 65_536) return `${host}:${port}`;
    if (RESOLVER_SCHEME.test(address)) return address;
    throw invalid("address", `${JSON.stringify(address)} is not of the form HOST:PORT`);
  });
}
