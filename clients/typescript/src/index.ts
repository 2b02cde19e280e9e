export {
  Client,
  type ClientOptions,
  type EnqueueOptions,
  type PublishOptions,
  type RepeatOptions,
  type SignalOptions,
} from "./client/client.js";
export type { CallOptions } from "./client/connection.js";
export type { Debounce } from "./client/debounce.js";
export type { ConnectionOptions } from "./client/endpoint.js";
export { RunFailedError, type RunHandle, type WaitOptions } from "./client/handle.js";
export type { RateLimit, Tags } from "./client/keys.js";
export type { NewRun, RetryOptions, RunOptions } from "./client/new-run.js";
export { PartlyEnqueued } from "./client/partly-enqueued.js";
export type { Rpcs } from "./client/rpcs.js";
export type { TlsOptions } from "./client/tls.js";
export { type Code, DuelineError } from "./errors.js";
export type { JobPayload } from "./gen/dueline/v1/payload_pb.js";
export { JobState, type JobStatus, Outcome } from "./gen/dueline/v1/status_pb.js";
export type { JobType } from "./job-type.js";
export { LongDecimal, parseJson, stringifyJson } from "./json.js";
export type { BatchContext, BatchHandler, BatchOptions, BatchRun } from "./worker/batch.js";
export type { ChildOptions, Context } from "./worker/context.js";
export type { Handler, RawHandler } from "./worker/handlers.js";
export {
  Cancelled,
  DataMismatch,
  Failure,
  type FailureOptions,
  PermanentFailure,
  Snooze,
  type StopReason,
  Suspended,
} from "./worker/try-result.js";
export {
  type HandlerOptions,
  Worker,
  type WorkerOptions,
  type WorkerRunOptions,
} from "./worker/worker.js";
export type { Deadline, StepFunction } from "./worker/workflow/context.js";
export type {
  AnyWaitOptions,
  Arrival,
  EventKey,
  EventWaitOptions,
} from "./worker/workflow/listening.js";
export type { StepName } from "./worker/workflow/names.js";
export {
  ChildrenFailed,
  type Dependency,
  SignalTimeout,
  StepFailed,
} from "./worker/workflow/outcomes.js";
export type { StepOptions } from "./worker/workflow/step-options.js";
