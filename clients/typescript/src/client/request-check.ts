/** Checks the requests of `rpc` for mistakes that protobuf would drop without a word. */

import { create, type DescMethod, isFieldSet } from "@bufbuild/protobuf";
import { invalid } from "../errors.js";
import { ListRunsRequestSchema, SchedulerService } from "../gen/dueline/v1/service_pb.js";

const { cancelRuns, retryRuns } = SchedulerService.method;

export function checkRequest(method: DescMethod, request: Record<string, unknown>): void {
  // A message that `create` made has every field, so an empty one was not given by the caller.
  if (request.$typeName) return;
  const isBulkChange = method === cancelRuns || method === retryRuns;
  for (const [name, value] of Object.entries(request)) {
    const field = Object.hasOwn(method.input.field, name) ? method.input.field[name] : undefined;
    if (!field && !method.input.oneofs.some(({ localName }) => localName === name)) {
      throw invalid(name, `${method.localName} has no such field`);
    }
    if (!isBulkChange || !field || !(name in ListRunsRequestSchema.field)) continue;
    if (value === "" || !isFieldSet(create(method.input, { [name]: value }), field)) {
      const given = value === "" ? "empty" : String(value);
      throw invalid(name, `is ${given}, which would match every run; give a value or leave it out`);
    }
  }
}
