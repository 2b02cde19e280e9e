/** A run to enqueue, and its form in a request. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { v7 as timeOrderedId } from "uuid";
import { invalid, textOf } from "../errors.js";
import type { RetryPolicySchema } from "../gen/dueline/v1/job_pb.js";
import {
  DependencyFailure,
  type NewRun as NewRunMessage,
  NewRunSchema,
} from "../gen/dueline/v1/payload_pb.js";
import { EnqueueRequestSchema } from "../gen/dueline/v1/service_pb.js";
import {
  MAX_BATCH_ITEMS,
  MAX_DATA_BYTES,
  MAX_REQUEST_BYTES,
  refuseUnknown,
  wellFormed,
  wholeMs,
} from "../limits.js";
import { currentTraceparent } from "../tracing.js";
import { encodePlain } from "../values.js";
import { type Debounce, debounceOf } from "./debounce.js";
import type { RunHandle } from "./handle.js";
import { type RateLimit, ratesOf, type Tags, tagsOf } from "./keys.js";
import { encode } from "./wire.js";

/** `RetryPolicy` in job.proto gives the defaults and ranges. */
export interface RetryOptions {
  maxRetries?: number;
  baseDelayMs?: number;
  backoffMultiplier?: number;
  backoffRandomization?: number;
  maxDelayMs?: number;
  maxRedeliveries?: number;
}

/** `NewRun` in payload.proto gives the defaults and ranges. */
export interface RunOptions {
  /** A UUID. Choose it to make the enqueue safe to repeat from another process. */
  id?: string;
  queue?: string;
  priority?: number;
  weight?: number;
  runAt?: Date;
  delayMs?: number;
  retryPolicy?: RetryOptions;
  /** Hard limit on one try; 0 is none. Default: what its handler declares, or else none. */
  timeoutMs?: number;
  tenantId?: bigint | number;
  /** Who is acting, as a JSON value. */
  actor?: unknown;
  region?: string;
  /** Labels that a worker must have. */
  placement?: Record<string, string>;
  uniqueKey?: string;
  debounce?: Debounce;
  /** The run is cancelled if its first try has not started this long after it came due. */
  startWithinMs?: number;
  concurrencyKey?: string;
  concurrencyLimit?: number;
  /** The runs of `concurrencyKey` start one at a time, in the order of their enqueues. */
  ordered?: boolean;
  /** Up to 4. A try starts when all of them have room. */
  rateLimits?: readonly RateLimit[];
  /** Up to 16 pairs by which to find the run. A child adds them to its parent's. */
  tags?: Tags;
  /** Default: that of the active OpenTelemetry span. */
  traceparent?: string;
  /** Runs that must finish first: ids, handles, or earlier items of the same list. */
  after?: readonly (string | RunHandle | NewRun)[];
  /** What to do if one of those does not succeed. Default "cancel". */
  onDependencyFailure?: "cancel" | "run";
  /** Bounds on the child runs below this one. A child has its root's. */
  parentLimits?: { maxChildren?: number; maxDepth?: number };
}

/** One item of `enqueueMany`. */
export interface NewRun extends RunOptions {
  jobType: string;
  data?: unknown;
}

export interface EncodedRun {
  readonly bytes: Uint8Array;
  /** The id, if the SDK generated it. */
  readonly generatedId: string | undefined;
  readonly id: string;
  readonly after?: readonly string[];
}

export type RunMessage = MessageInitShape<typeof NewRunSchema>;

// A run's tag and length in a request, with room to spare for the request's other field.
const FRAMING_BYTES = 8;

// How each field is checked: as text here, or where it is converted. Any other name is a mistake.
const FIELDS = new Map<string, "text" | "other">(
  Object.entries({
    jobType: "text",
    id: "text",
    queue: "text",
    region: "text",
    uniqueKey: "text",
    concurrencyKey: "text",
    traceparent: "text",
    data: "other",
    priority: "other",
    weight: "other",
    runAt: "other",
    delayMs: "other",
    retryPolicy: "other",
    timeoutMs: "other",
    debounce: "other",
    startWithinMs: "other",
    tenantId: "other",
    actor: "other",
    placement: "other",
    concurrencyLimit: "other",
    ordered: "other",
    rateLimits: "other",
    tags: "other",
    after: "other",
    onDependencyFailure: "other",
    parentLimits: "other",
  } satisfies Record<keyof NewRun, "text" | "other">),
);

/** Each run is encoded at once, so that a bad one fails alone and later changes are not sent. */
export function encodeRun(run: NewRun): EncodedRun {
  const message = messageOf(run);
  const generatedId = run.id ? undefined : timeOrderedId();
  message.id = run.id || generatedId;
  const bytes = encode(NewRunSchema, message);
  if (bytes.length + FRAMING_BYTES > MAX_REQUEST_BYTES) {
    throw invalid("run", `takes ${bytes.length} bytes, and a request may be 16 MiB`);
  }
  return { bytes, generatedId, id: message.id as string, after: message.after };
}

export function messageOf(run: NewRun): RunMessage {
  for (const [field, value] of Object.entries(run)) checkField(field, value);
  const { id, runAt, retryPolicy, actor, placement } = run;
  if (runAt !== undefined && !(runAt instanceof Date && Number.isFinite(runAt.getTime()))) {
    throw invalid("runAt", "must be a valid Date");
  }
  return {
    id,
    jobType: run.jobType,
    body: bodyOf(run.data),
    queue: run.queue,
    priority: run.priority,
    weight: run.weight,
    runAt: runAt && timestampFromDate(runAt),
    delayMs: wholeMs("delayMs", run.delayMs),
    retryPolicy: retryPolicy && policyOf(retryPolicy),
    timeoutMs: wholeMs("timeoutMs", run.timeoutMs),
    noTimeout: run.timeoutMs === 0,
    tenantId: tenantOf(run.tenantId),
    actorJson: actor === undefined ? undefined : jsonOf("actor", actor),
    region: run.region,
    placement: placement && { labels: placement },
    uniqueKey: run.uniqueKey,
    debounce: run.debounce && debounceOf(run.debounce),
    startWithinMs: wholeMs("startWithinMs", run.startWithinMs),
    concurrencyKey: run.concurrencyKey,
    concurrencyLimit: run.concurrencyLimit,
    ordered: run.ordered,
    rateLimits: run.rateLimits && ratesOf(run.rateLimits),
    tags: run.tags && tagsOf(run.tags),
    traceparent: run.traceparent || currentTraceparent(),
    after: idsOf(run.after),
    onDependencyFailure: dependencyFailureOf(run.onDependencyFailure),
    parentLimits: run.parentLimits && parentLimitsOf(run.parentLimits),
  };
}

/** How many of the first runs fit in a request of `maxBytes`. The very first always does. */
export function countThatFit(runs: readonly EncodedRun[], maxBytes: number): number {
  let count = 0;
  let room = maxBytes;
  for (const { bytes } of runs) {
    room -= bytes.length + FRAMING_BYTES;
    if ((count && room < 0) || count === MAX_BATCH_ITEMS) break;
    count++;
  }
  return count;
}

export function encodeRequest(runs: readonly EncodedRun[], independent: boolean): Uint8Array {
  const writer = new BinaryWriter().raw(encode(EnqueueRequestSchema, { independent }));
  const field = EnqueueRequestSchema.field.runs.number;
  for (const { bytes } of runs) writer.tag(field, WireType.LengthDelimited).bytes(bytes);
  return writer.finish();
}

function checkField(field: string, value: unknown): void {
  const kind = FIELDS.get(field);
  if (!kind) throw invalid(field, "there is no such option");
  if (kind !== "text" || value === undefined) return;
  if (typeof value !== "string") throw invalid(field, `must be a string, not ${String(value)}`);
  wellFormed(field, value);
}

/** Bytes and text go as they are, and anything else as JSON. */
function bodyOf(data: unknown): NewRunMessage["body"] {
  if (data instanceof ArrayBuffer) return bodyOf(new Uint8Array(data));
  if (ArrayBuffer.isView(data)) {
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    return { case: "binaryData", value: withinLimit(bytes) };
  }
  if (data === undefined) return { case: "data", value: "{}" };
  const text = typeof data === "string" ? wellFormed("data", data) : jsonOf("data", data);
  return { case: "data", value: withinLimit(text) };
}

function withinLimit<Data extends string | Uint8Array>(data: Data): Data {
  const size = Buffer.byteLength(data);
  if (size > MAX_DATA_BYTES) throw invalid("data", `${size} bytes is over the limit of 1 MiB`);
  return data;
}

export function jsonOf(field: string, value: unknown): string {
  try {
    return encodePlain(value);
  } catch (error) {
    throw invalid(field, `cannot be encoded as JSON: ${textOf(error)}`);
  }
}

function tenantOf(tenantId: bigint | number | undefined): bigint | undefined {
  if (typeof tenantId !== "number") return tenantId;
  if (Number.isSafeInteger(tenantId)) return BigInt(tenantId);
  throw invalid("tenantId", `${tenantId} is not an exact integer; use a bigint`);
}

function idsOf(after: RunOptions["after"]): string[] | undefined {
  if (after === undefined) return undefined;
  if (!Array.isArray(after)) throw invalid("after", `must be an array, not ${typeof after}`);
  return after.map((each, index) => {
    if (typeof each === "string") return each;
    if (typeof each?.wait === "function") return each.id;
    throw invalid(
      `after[${index}]`,
      "must be an id, a handle, or an earlier item of the same list",
    );
  });
}

function dependencyFailureOf(
  word: RunOptions["onDependencyFailure"],
): DependencyFailure | undefined {
  if (word === undefined) return undefined;
  if (word === "cancel") return DependencyFailure.CANCEL;
  if (word === "run") return DependencyFailure.RUN;
  throw invalid("onDependencyFailure", `must be "cancel" or "run", not ${String(word)}`);
}

function parentLimitsOf(limits: NonNullable<RunOptions["parentLimits"]>): typeof limits {
  const { maxChildren, maxDepth, ...unknown } = limits;
  refuseUnknown(unknown);
  return { maxChildren, maxDepth };
}

export function policyOf(policy: RetryOptions): MessageInitShape<typeof RetryPolicySchema> {
  const { baseDelayMs, maxDelayMs, ...plain } = policy;
  const { maxRetries, backoffMultiplier, backoffRandomization, maxRedeliveries, ...unknown } =
    plain;
  refuseUnknown(unknown);
  return {
    maxRetries,
    backoffMultiplier,
    backoffRandomization,
    maxRedeliveries,
    baseDelayMs: wholeMs("retryPolicy.baseDelayMs", baseDelayMs),
    maxDelayMs: wholeMs("retryPolicy.maxDelayMs", maxDelayMs),
  };
}
