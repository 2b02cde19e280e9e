/** Refuses a server that is older than the SDK, since it would drop newer fields without a word. */

import { DuelineError } from "../errors.js";
import { SchedulerService } from "../gen/dueline/v1/service_pb.js";
import type { Channel } from "./channel.js";
import { translate } from "./endpoint.js";
import { asBuffer, decoderOf, pathOf } from "./wire.js";

/** The version in package.json. */
export const VERSION = "0.2.0";

// Calls share one check, so no caller's own timeout can bound it.
const CHECK_TIMEOUT_MS = 30_000;

const checks = new WeakMap<Channel, Promise<void>>();

export class OlderServer extends DuelineError {
  constructor(address: string, version: string | undefined) {
    const age = version ? `version ${version}, older` : "older";
    const finding = `the server at ${address} is ${age} than this SDK (${VERSION})`;
    super("FAILED_PRECONDITION", `${finding}; upgrade the server`);
  }
}

/** Asks once for each channel. A failure is not remembered, so the next call asks again. */
export function checkVersion(channel: Channel): Promise<void> {
  let check = checks.get(channel);
  if (!check) {
    check = serverVersion(channel).then((version) => {
      if (!version || isOlder(version)) throw new OlderServer(channel.address, version);
      channel.isVersionChecked = true;
    });
    checks.set(channel, check);
    check.catch(() => checks.delete(channel));
  }
  return check;
}

function isOlder(version: string): boolean {
  const parts = (text: string) => text.split(".").map((part) => Number.parseInt(part, 10));
  const [major = 0, minor = 0] = parts(version);
  const [ownMajor = 0, ownMinor = 0] = parts(VERSION);
  return major < ownMajor || (major === ownMajor && minor < ownMinor);
}

/** Resolves to undefined if the server is too old to have GetServerInfo. */
function serverVersion(channel: Channel): Promise<string | undefined> {
  const method = SchedulerService.method.getServerInfo;
  return new Promise((resolve, reject) => {
    channel.refuseIfClosed();
    channel.client.makeUnaryRequest(
      pathOf(method),
      asBuffer,
      decoderOf(method.output),
      new Uint8Array(),
      channel.metadata,
      { deadline: Date.now() + CHECK_TIMEOUT_MS },
      (status, info) => {
        const error = status && translate(status, channel.address);
        if (error && error.code !== "UNIMPLEMENTED") reject(error);
        else resolve(info?.version);
      },
    );
  });
}
