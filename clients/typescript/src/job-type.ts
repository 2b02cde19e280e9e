declare const shapes: unique symbol;

/**
 * A job type's name, with the types of its data and its result. Any string is one; to share the
 * types between producer and worker, declare `const add: JobType<Terms, number> = "add"`.
 */
export type JobType<Data = unknown, Result = unknown> = string & {
  readonly [shapes]?: { data: Data; result: Result };
};
