import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { JobHealth } from "../src/gen/dueline/v1/job_pb.js";
import { Client } from "../src/index.js";
import { address } from "./shared-server.js";

test("syncJobs saves a set of jobs, and its warnings are shown", async (t) => {
  const warnings: string[] = [];
  const client = new Client({ address, onWarning: (warning) => warnings.push(warning) });
  t.after(() => client.close());
  const owner = randomUUID();
  const job = { scriptName: "report", pool: owner };
  const paused = { ...job, jobName: `${owner}/paused` };
  const plain = { ...job, jobName: `${owner}/plain`, cronExpr: "@yearly", alert: {} };

  await client.rpc.syncJobs({ owner, jobs: [{ ...paused, enabled: false }, plain] });
  assert.deepEqual((await client.rpc.syncJobs({ owner, jobs: [plain] })).retired, [paused.jobName]);
  const [stored] = (await client.rpc.listJobs({ owner })).jobs;
  assert.deepEqual([stored?.health, stored?.alert?.queue], [JobHealth.OK, "alerts"]);

  await client.rpc.syncJobs({ owner, jobs: [paused, plain] });
  assert.equal(warnings.length, 1);
  assert.match(warnings[0] ?? "", /\/paused.*is paused/);
});
