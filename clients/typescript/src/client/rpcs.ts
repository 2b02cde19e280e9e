/** Every unary call of the API, typed from its descriptor. */

import type {
  DescMessage,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { isMessage } from "@bufbuild/protobuf";
import { MethodOptions_IdempotencyLevel } from "@bufbuild/protobuf/wkt";
import {
  ApplyManifestResponseSchema,
  SchedulerService,
  SyncJobsResponseSchema,
  UpsertJobResponseSchema,
} from "../gen/dueline/v1/service_pb.js";
import { inRange, MAX_TIMER_MS } from "../limits.js";
import { currentTraceparent } from "../tracing.js";
import type { CallOptions, Connection } from "./connection.js";
import { checkRequest } from "./request-check.js";
import { encode } from "./wire.js";

type Methods = (typeof SchedulerService)["method"];

export type Rpcs = {
  readonly [Name in Exclude<keyof Methods, "subscribe">]: (
    request: MessageInitShape<Methods[Name]["input"]>,
    options?: CallOptions,
  ) => Promise<MessageShape<Methods[Name]["output"]>>;
};

// The server caps a long poll at this.
const MAX_WAIT_MS = 60_000;

export function rpcsOn(connection: Connection, onWarning: (warning: string) => void): Rpcs {
  const unary = SchedulerService.methods.filter(({ methodKind }) => methodKind === "unary");
  const entries = unary.map((method) => [
    method.localName,
    async (request: Record<string, unknown> = {}, options: CallOptions = {}) => {
      const reply = await call(connection, method as DescMethodUnary, request, options);
      for (const warning of warningsOf(reply)) onWarning(warning);
      return reply;
    },
  ]);
  return Object.fromEntries(entries);
}

/** Few callers read a reply's warnings, and a schedule that is misread fails in silence. */
function warningsOf(reply: unknown): string[] {
  if (isMessage(reply, UpsertJobResponseSchema)) {
    return reply.warnings.map((warning) => `job '${reply.job?.jobName}': ${warning}`);
  }
  const savedJobs =
    isMessage(reply, SyncJobsResponseSchema) || isMessage(reply, ApplyManifestResponseSchema);
  return savedJobs ? reply.warnings : [];
}

async function call(
  connection: Connection,
  method: DescMethodUnary,
  request: Record<string, unknown>,
  { signal, timeoutMs }: CallOptions,
): Promise<MessageShape<DescMessage>> {
  checkRequest(method, request);
  const traced = method.input.field.traceparent && !request.traceparent;
  const message = traced ? { ...request, traceparent: currentTraceparent() } : request;
  const bytes = encode(method.input, message);
  const waitMs = Math.min(Math.max(Number(request.waitMs ?? 0), 0), MAX_WAIT_MS);
  const limits =
    timeoutMs === undefined
      ? { timeoutMs: connection.timeoutMs + waitMs }
      : { timeoutMs: inRange("timeoutMs", timeoutMs, 1, MAX_TIMER_MS), waitMs };
  const options = { signal, ...limits, isLongPoll: waitMs > 0 };
  return connection.call(method, bytes, options, isRepeatable(method, request));
}

/** Whether sending it twice does no more than sending it once, and gets as good an answer. */
function isRepeatable(method: DescMethodUnary, request: Record<string, unknown>): boolean {
  if (request.dryRun) return true;
  if (method.idempotency === MethodOptions_IdempotencyLevel.IDEMPOTENCY_UNKNOWN) return false;
  switch (method.localName) {
    case "upsertJob":
      return request.expectedRevision === undefined;
    case "enqueue":
      return ((request.runs ?? []) as { id?: string }[]).every(({ id }) => id);
    case "publishEvent":
      return Boolean(request.eventId);
    case "signalRun":
      return Boolean(request.signalId);
    default:
      return true;
  }
}
