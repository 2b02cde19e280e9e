import { join } from "node:path";
import { test } from "node:test";
import { Client } from "dueline";
import { testOnTheTestClock } from "./readme.js";
import { Server } from "./support.js";

test("the README's workflow expires on the test clock", async (t) => {
  const server = new Server();
  // A test clock needs SQLite.
  server.db = join(server.folder, "dueline.db");
  const { address } = await server.start("--test-clock");
  const client = new Client({ address });
  t.after(() => client.close().then(() => server.remove()));
  await testOnTheTestClock(address, client);
});
