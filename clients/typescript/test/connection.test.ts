import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";
import { Latch } from "../src/async.js";
import { ReasonCode } from "../src/gen/dueline/v1/status_pb.js";
import { Client, type Context, Worker } from "../src/index.js";
import { address, client, server } from "./shared-server.js";
import { DUELINE, outcomes, Server, TcpProxy, TestWorker, until } from "./support.js";

const execute = promisify(execFile);
const listed = async (queue: string) => (await client.rpc.listRuns({ queue })).runs;

// These mostly wait, so they wait together.
describe("faults", { concurrency: true }, () => {
  test("clients and workers pass over an address that is down", async (t) => {
    const down = await new TcpProxy().start(t, address);
    down.refuse();
    const both = `${down.address}, ${address}`;
    const worker = new TestWorker(t, { address: both });
    worker.handle("t", () => "ran");
    worker.start();
    const failingOver = new Client({ address: both });
    t.after(() => failingOver.close());
    await assert.rejects(failingOver.rpc.runNow({ jobName: "absent" }), { code: "NOT_FOUND" });
    const run = await failingOver.enqueue("t", {}, { queue: worker.queue });
    assert.equal(await run.result(), "ran");
    await assert.rejects(new Client({ address: down.address, timeoutMs: 200 }).enqueue("t"), {
      code: /UNAVAILABLE|DEADLINE_EXCEEDED/,
      message: new RegExp(`^${down.address}: `),
    });
  });

  test("after a lost reply, an enqueue is repeated without doubling and runNow is not", async (t) => {
    const proxy = await new TcpProxy().start(t, address);
    const proxied = new Client({ address: proxy.address });
    t.after(() => proxied.close());
    const queue = randomUUID();
    await proxied.rpc.upsertJob({ job: { jobName: queue, scriptName: "t", pool: queue } });
    proxy.swallow("server");
    const adding = proxied.enqueue("t", {}, { queue });
    const firing = assert.rejects(proxied.rpc.runNow({ jobName: queue }), { code: "UNAVAILABLE" });
    await until(async () => (await listed(queue)).length === 2);
    proxy.reset();
    assert.equal((await adding).duplicate, false);
    await firing;
    assert.equal((await listed(queue)).length, 2);
  });

  test("after a lost reply, pauseJob is repeated and updateRun is not", async (t) => {
    const proxy = await new TcpProxy().start(t, address);
    const proxied = new Client({ address: proxy.address });
    t.after(() => proxied.close());
    const jobName = randomUUID();
    await proxied.rpc.upsertJob({ job: { jobName, scriptName: "t", pool: jobName } });
    const { id: runId } = await client.enqueue("t", {}, { queue: jobName });
    proxy.swallow("server");
    const pausing = proxied.rpc.pauseJob({ jobName });
    const updating = assert.rejects(proxied.rpc.updateRun({ runId, priority: 5 }), {
      code: "UNAVAILABLE",
    });
    await until(async () => (await listed(jobName))[0]?.priority === 5);
    proxy.reset();
    assert.equal((await pausing).job?.jobName, jobName);
    await updating;
  });

  test("many waits are spread over connections, which leaves room for other calls", async (t) => {
    const proxy = await new TcpProxy().start(t, address);
    const proxied = new Client({ address: proxy.address });
    t.after(() => proxied.close());
    const run = await proxied.enqueue("t", {}, { queue: randomUUID() });
    const waits = Array.from({ length: 130 }, () => run.wait());
    await until(() => proxy.connections === 3);
    await proxied.rpc.cancelRun({ runId: run.id });
    await Promise.all(waits);
    await until(() => proxy.open === 1);
    assert.equal(proxy.connections, 3);
  });

  test("an enqueue merged with an older one gets its whole timeout", async (t) => {
    const silent = createServer((socket) => socket.on("error", () => {}).resume());
    await once(silent.listen(0, "127.0.0.1"), "listening");
    t.after(() => silent.close());
    const { port } = silent.address() as AddressInfo;
    const stuck = new Client({ address: `127.0.0.1:${port}`, timeoutMs: 1_500 });
    t.after(() => stuck.close());
    const failAfter = async (delayMs: number) => {
      await pause(delayMs);
      const start = performance.now();
      await assert.rejects(stuck.enqueue("t"), { code: "UNAVAILABLE" });
      const tookMs = performance.now() - start;
      assert.ok(tookMs > 1_400, `the caller at ${delayMs} ms failed after ${tookMs} ms`);
    };
    // The second and the third share a call, once the first has failed.
    await Promise.all([0, 100, 1_400].map(failAfter));
  });

  test("a long poll that its caller cuts short does not blame a past outage", async (t) => {
    const down = await new TcpProxy().start(t, address);
    down.refuse();
    const polling = new Client({ address: [down.address, address] });
    t.after(() => polling.close());
    const { id: runId } = await client.enqueue("t", {}, { queue: randomUUID() });
    await assert.rejects(polling.rpc.getRun({ runId, waitMs: 30_000n }, { timeoutMs: 1_500 }), {
      code: "DEADLINE_EXCEEDED",
    });
  });

  test("a long poll that its caller cuts short leaves the client with its server", async (t) => {
    const spare = await new TcpProxy().start(t, address);
    const polling = new Client({ address: [address, spare.address] });
    t.after(() => polling.close());
    const { id: runId } = await polling.enqueue("t", {}, { queue: randomUUID() });
    await assert.rejects(polling.rpc.getRun({ runId, waitMs: 30_000n }, { timeoutMs: 200 }), {
      code: "DEADLINE_EXCEEDED",
    });
    await polling.rpc.getRun({ runId });
    assert.equal(spare.connections, 0);
  });

  test("a silent stream is replaced, and its lost result is sent again", async (t) => {
    const proxy = await new TcpProxy().start(t, address);
    const worker = new TestWorker(t, { address: proxy.address, keepaliveMs: 50 });
    let tries = 0;
    worker.handle("t", () => {
      tries++;
      proxy.swallow("client");
    });
    worker.start();
    const run = await client.enqueue("t", {}, { queue: worker.queue });
    assert.deepEqual(outcomes(await run.wait()), ["SUCCEEDED"]);
    assert.equal(tries, 1);
    assert.ok(proxy.connections > 1);
    assert.match(worker.warnings[0] ?? "", /no answer/);
  });

  test("giving up on a peer that never answers leaves no socket open", async (t) => {
    let accepted = 0;
    let ended = 0;
    const silent = createServer({ allowHalfOpen: true }, (socket) => {
      accepted++;
      socket.on("error", () => {}).on("close", () => ended++);
      socket.resume().on("end", () => socket.destroy());
    });
    await once(silent.listen(0, "127.0.0.1"), "listening");
    t.after(() => silent.close());
    const { port } = silent.address() as AddressInfo;
    for (const [index, tls] of [false, { serverName: "dueline.test" }].entries()) {
      const stuck = new Client({ address: `127.0.0.1:${port}`, tls });
      const call = assert.rejects(stuck.rpc.listJobs({}), /the client is closed/);
      await until(() => accepted > index);
      await stuck.close();
      await call;
      await until(() => ended === accepted);
    }
  });

  test("a timeout is noticed with no word from the server", async (t) => {
    const proxy = await new TcpProxy().start(t, address);
    const worker = new TestWorker(t, { address: proxy.address, keepaliveMs: 600_000 });
    let running: Context | undefined;
    worker.handle("t", (ctx) => {
      running = ctx;
      proxy.swallow("server");
      return ctx.sleep(600_000);
    });
    worker.start();
    const retryPolicy = { maxRetries: 0 };
    await client.enqueue("t", {}, { queue: worker.queue, timeoutMs: 100, retryPolicy });
    await until(() => running?.cancelReason === "timed_out");
    proxy.reset();
  });
});

describe("starting servers", { concurrency: true }, () => {
  test("a run outlives a restart, and still counts against capacity", async (t) => {
    const worker = new TestWorker(t, { address, leaseMs: 600_000 });
    const { queue } = worker;
    const finish = new Latch();
    const events: string[] = [];
    worker.handle("held", async (ctx) => {
      events.push("started");
      await until(() => worker.warnings.length);
      await ctx.saveCheckpoint("saved through the outage");
      await finish.opened;
      events.push("finished");
    });
    worker.handle("next", () => events.push("next"));
    worker.start();
    const held = await client.enqueue("held", {}, { queue });
    await until(() => events.length);
    await server.kill();
    const adding = client.enqueue("next", {}, { queue });
    await server.start();
    const next = await adding;
    await until(async () => {
      const { reasons } = await client.rpc.explain({ runId: next.id });
      return reasons.some(({ code }) => code === ReasonCode.WORKERS_BUSY);
    });
    finish.open();
    await next.result();
    assert.deepEqual(outcomes(await held.wait()), ["SUCCEEDED"]);
    assert.deepEqual(events, ["started", "finished", "next"]);
  });

  test("mutual TLS and a token let a worker in, and a wrong token ends it", async (t) => {
    const secure = new Server();
    const [cert, key] = [join(secure.folder, "cert.pem"), join(secure.folder, "key.pem")];
    const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1";
    const names = "-subj /CN=dueline.test -addext subjectAltName=DNS:dueline.test";
    await execute("openssl", [...`${request} ${names}`.split(" "), "-out", cert, "-keyout", key]);
    const create = ["token", "create", "test", "--role", "admin", "--db", secure.db];
    const token = (await execute(DUELINE, create)).stdout;
    await secure.start("--auth", "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert);
    const trusting = { ca: cert, serverName: "dueline.test" };
    const settings = { address: secure.address, token, tls: { ...trusting, cert, key } };
    const producer = new Client(settings);
    const worker = new TestWorker(t, settings);
    worker.handle("t", (ctx) => ctx.saveCheckpoint("by a call of its own"));
    worker.start();
    t.after(() => producer.close().then(() => secure.remove()));
    assert.equal(await (await producer.enqueue("t", {}, { queue: worker.queue })).result(), null);

    const anonymous = new Client({ ...settings, tls: trusting, timeoutMs: 300 });
    await assert.rejects(anonymous.rpc.listJobs({}), { code: /UNAVAILABLE|DEADLINE_EXCEEDED/ });
    const refused = new Worker({ ...settings, token: "wrong" });
    refused.handle("t", () => {});
    await assert.rejects(refused.run(), {
      code: "UNAUTHENTICATED",
      message: /refused this worker/,
    });
  });
});
