import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { VERSION } from "../src/client/version-check.js";
import { asBuffer, decoderOf, encode, pathOf } from "../src/client/wire.js";
import { SchedulerService } from "../src/gen/dueline/v1/service_pb.js";
import { Client } from "../src/index.js";
import { PACKAGE, TestWorker } from "./support.js";

const REFUSAL = { code: "FAILED_PRECONDITION", message: /older than this SDK.*upgrade the server/ };

/** A server that notes what it is sent. With no version, it lacks GetServerInfo. */
async function serverOf(t: TestContext, version: string | undefined) {
  const state = { version, address: "", received: [] as string[] };
  const server = new grpc.Server();
  const { getServerInfo, listJobs, subscribe } = SchedulerService.method;
  for (const method of [getServerInfo, listJobs]) {
    const answer: grpc.handleUnaryCall<unknown, Uint8Array> = (_call, reply) => {
      state.received.push(method.name);
      if (!state.version) reply({ code: grpc.status.UNIMPLEMENTED });
      else reply(null, encode(method.output, { version: state.version }));
    };
    server.register(pathOf(method), answer, asBuffer, decoderOf(method.input), "unary");
  }
  const listen: grpc.handleBidiStreamingCall<unknown, Uint8Array> = (call) => {
    call.on("data", () => state.received.push(subscribe.name));
  };
  server.register(pathOf(subscribe), listen, asBuffer, decoderOf(subscribe.input), "bidi");
  t.after(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  state.address = `127.0.0.1:${await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure())}`;
  return state;
}

test("the SDK knows the version of its package", () => {
  assert.equal(JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8")).version, VERSION);
});

test("a client sends an older server nothing until it is upgraded, and then asks no more", async (t) => {
  const server = await serverOf(t, undefined);
  const client = new Client({ address: server.address });
  t.after(() => client.close());
  await assert.rejects(client.enqueue("work"), REFUSAL);
  server.version = "0.1.9";
  await assert.rejects(client.rpc.listJobs({}), REFUSAL);
  assert.equal((await client.rpc.getServerInfo({})).version, "0.1.9");

  server.version = "0.10.0.dev1";
  await Promise.all([client.rpc.listJobs({}), client.rpc.listJobs({})]);
  await client.rpc.listJobs({});
  assert.deepEqual(server.received, [
    ...Array(4).fill("GetServerInfo"),
    ...Array(3).fill("ListJobs"),
  ]);
});

test("a worker does not register with an older server", async (t) => {
  const server = await serverOf(t, "0.1.0");
  const worker = new TestWorker(t, { address: server.address });
  worker.handle("work", () => {});
  await assert.rejects(worker.run({ handleSignals: false }), REFUSAL);
  assert.deepEqual(server.received, ["GetServerInfo"]);
});
