/** Real servers, workers that stop with their test, and a proxy that can fail. */

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { type JobStatus, Outcome, parseJson, Worker, type WorkerOptions } from "../src/index.js";

export const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));
export const DUELINE = join(PACKAGE, "../../.venv/bin/dueline");

// Only a broken test waits this long, however loaded the machine.
const PATIENCE_MS = 60_000;

/** It is on SQLite, unless TEST_POSTGRES_URL names a server on which createdb can make one. */
function newDatabase(folder: string): string {
  const server = process.env.TEST_POSTGRES_URL;
  if (!server) return join(folder, "dueline.db");
  const name = `ts_${randomUUID()}`;
  execFileSync("createdb", ["--maintenance-db", server, name]);
  return new URL(name, server).href;
}

export class Server {
  readonly folder = mkdtempSync(join(tmpdir(), "dueline-"));
  db = newDatabase(this.folder);
  address = "127.0.0.1:0";
  #process: ChildProcess | undefined;

  /** It keeps its port and its database through restarts. */
  async start(...flags: string[]): Promise<this> {
    const options = ["--db", this.db, "--listen", this.address, "--http", "off", ...flags];
    const child = spawn(DUELINE, ["serve", ...options], { stdio: ["ignore", "pipe", "pipe"] });
    const log = text(child.stderr);
    this.#process = child;
    process.once("exit", () => child.kill("SIGKILL"));
    for await (const line of createInterface(child.stdout)) {
      const address = /listening on ([\d.:]+)/.exec(line)?.[1];
      if (!address) continue;
      this.address = address;
      return this;
    }
    throw new Error(`the server did not start: ${await log}`);
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove(): Promise<void> {
    await this.kill();
    rmSync(this.folder, { recursive: true });
  }
}

/** A worker on a queue of its own. */
export class TestWorker extends Worker {
  readonly queue: string;
  readonly warnings: string[];
  readonly #test: TestContext;

  constructor(test: TestContext, options: WorkerOptions) {
    const queue = randomUUID();
    const warnings: string[] = [];
    super({ queues: [queue], onWarning: (message) => warnings.push(message), ...options });
    this.queue = queue;
    this.warnings = warnings;
    this.#test = test;
  }

  start(): Promise<void> {
    const working = this.run({ handleSignals: false });
    this.#test.after(() => {
      this.stop();
      return working;
    });
    return working;
  }
}

export class TcpProxy {
  address = "";
  connections = 0;
  open = 0;
  #refusing = false;
  readonly #pairs = new Set<{ client: Socket; server: Socket }>();

  async start(test: TestContext, target: string): Promise<this> {
    const listener = createServer((client) => {
      if (this.#refusing) {
        client.resetAndDestroy();
        return;
      }
      const server = connect(Number(target.split(":")[1]), "127.0.0.1");
      this.connections++;
      this.open++;
      client.on("close", () => this.open--);
      this.#pairs.add({ client, server });
      for (const socket of [client, server]) socket.setNoDelay().on("error", () => {});
      client.pipe(server).pipe(client);
    });
    await once(listener.listen(0, "127.0.0.1"), "listening");
    this.address = `127.0.0.1:${(listener.address() as AddressInfo).port}`;
    listener.unref();
    test.after(() => {
      for (const { client, server } of this.#pairs) for (const end of [client, server]) end.unref();
    });
    return this;
  }

  /** Open connections silently lose whatever this side sends. New ones work. */
  swallow(side: "client" | "server"): void {
    for (const pair of this.#pairs) pair[side].unpipe().resume();
  }

  /** New connections are reset at once. */
  refuse(): void {
    this.#refusing = true;
  }

  accept(): void {
    this.#refusing = false;
  }

  reset(): void {
    for (const { client, server } of this.#pairs) {
      client.destroy();
      server.destroy();
    }
    this.#pairs.clear();
  }
}

export async function until(holds: () => unknown): Promise<void> {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await holds())) {
    if (performance.now() > deadline) throw new Error(`still false: ${holds}`);
    await pause(10);
  }
}

export function outcomes(status: JobStatus | undefined): string[] {
  return (status?.runInfo ?? []).map(({ outcome }) => Outcome[outcome]);
}

export function lastInfo(status: JobStatus): Record<string, string> {
  return parseJson(status.runInfo.at(-1)?.info ?? "") as Record<string, string>;
}
