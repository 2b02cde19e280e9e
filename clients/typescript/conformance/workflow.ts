/** The `workflow` handler, whose calls a test gives as data. */

import { existsSync, writeSync } from "node:fs";
import {
  ChildrenFailed,
  type Client,
  type Context,
  type Dependency,
  Failure,
  JobState,
  type NewRun,
  PermanentFailure,
  SignalTimeout,
  Snooze,
  StepFailed,
  type StepOptions,
} from "../src/index.js";

export interface Action {
  do: string;
  name: string;
  item?: string;
  ms: number;
  at?: number;
  fail?: string;
  catch?: boolean;
  value?: unknown;
  actions?: Action[];
  tries?: Action[][];
  runs?: Item[];
  job_type?: string;
  data?: unknown;
  key?: string;
  run_id: string;
  signal_id?: string | null;
  event_id?: string;
  look_back_ms?: number;
  signals?: string[];
  events?: [string, string][];
  path: string;
  undo?: Action;
  timeout_ms?: number;
  retry_policy?: { max_retries?: number; base_delay_ms?: number };
}

interface Item {
  job_type: string;
  data: unknown;
  queue?: string;
  unique_key?: string;
  after?: string[];
  after_items?: number[];
  run_anyway?: boolean;
  max_children?: number;
}

class Declined extends PermanentFailure {}

const triesByRun = new Map<string, number>();

export class Flow {
  readonly #earlierTries: number;
  readonly #group = new AbortController();

  constructor(
    private readonly ctx: Context,
    private readonly client: Client,
    private readonly sleep: (ctx: Context, ms: number) => Promise<unknown>,
  ) {
    this.#earlierTries = triesByRun.get(ctx.runId) ?? 0;
    triesByRun.set(ctx.runId, this.#earlierTries + 1);
  }

  async inTurn(actions: Action[] = []): Promise<unknown[]> {
    const values: unknown[] = [];
    for (const action of actions) values.push(await this.#performAndCatch(action));
    return values;
  }

  async #performAndCatch(action: Action): Promise<unknown> {
    try {
      return (await this.#perform(action)) ?? null;
    } catch (error) {
      if (!action.catch) throw error;
      if (error instanceof StepFailed) {
        return {
          caught: error.threw(Declined) ? "declined" : "step",
          message: error.details.message,
        };
      }
      if (error instanceof ChildrenFailed) {
        return { caught: "children", children: error.children.map(describe) };
      }
      return { caught: error instanceof SignalTimeout ? "timeout" : "other" };
    }
  }

  async #perform(action: Action): Promise<unknown> {
    const { ctx, client } = this;
    const { item, ms, at, actions = [], tries = [] } = action;
    const name = item === undefined ? action.name : { name: action.name, item };
    switch (action.do) {
      case "step":
        return ctx.step(name, ({ key }) => this.#step(action, key), this.#optionsOf(action));
      case "wait":
        return ctx.wait(name, at ? new Date(at) : ms);
      case "signal":
        return ctx.waitForSignal(name, at ? new Date(at) : ms);
      case "event":
        return ctx.waitForEvent(name, {
          key: action.key,
          timeout: ms,
          lookBackMs: action.look_back_ms,
        });
      case "any": {
        const { signals, events } = action;
        const arrival = await ctx.waitForAny(name, { signals, events, timeout: ms });
        return [arrival.name, arrival.key ?? null, arrival.data];
      }
      case "publish": {
        const options = { key: action.key, eventId: action.event_id };
        const { runIds, duplicate } = await client.publish(action.name, action.value, options);
        return [runIds.length, duplicate];
      }
      case "children":
        return ctx.waitForChildren(name, newRuns(action.runs));
      case "dependencies":
        return (await ctx.dependencies()).map(describe);
      case "enqueue":
        return (await ctx.enqueue(action.job_type ?? "inspect", action.data, { key: action.key }))
          .id;
      case "race":
        return this.#race(actions);
      case "by_try":
        return this.inTurn(tries[this.#earlierTries] ?? tries.at(-1));
      case "snooze":
        throw new Snooze(0);
      case "fail":
        throw new Failure("boom");
      case "checkpoint":
        if (action.value !== undefined) await ctx.saveCheckpoint(String(action.value));
        return ctx.checkpoint.toString();
      case "together":
        return Promise.all(actions.map((each) => this.#performAndCatch(each)));
      case "group":
        return Promise.all(actions.map((each) => this.#performAndCatch(each))).catch((error) => {
          this.#group.abort();
          throw error;
        });
      case "in_turn":
        return this.inTurn(actions);
      case "sleep":
        return this.sleep(ctx, ms).finally(() => this.#group.signal.throwIfAborted());
      case "until":
        while (!existsSync(action.path)) await ctx.sleep(20);
        return null;
      case "send":
        return client.signal(action.run_id, action.name, action.value, {
          signalId: action.signal_id ?? undefined,
        });
      case "batch":
        return (await client.enqueueMany(newRuns(action.runs))).map(({ id }) => id);
      default:
        throw new Error(`there is no action ${action.do}`);
    }
  }

  #optionsOf({ name, undo, retry_policy: policy, timeout_ms: timeoutMs }: Action): StepOptions {
    return {
      timeoutMs,
      retryPolicy: policy && { maxRetries: policy.max_retries, baseDelayMs: policy.base_delay_ms },
      undo:
        undo &&
        ((value, { key }) => {
          writeSync(1, `undo ${this.ctx.runId} ${(value as { key: string }).key} ${key}\n`);
          return this.#step({ ...undo, name: `undo ${name}` }, key);
        }),
    };
  }

  async #race(actions: Action[]): Promise<string> {
    const rivals = actions.map((each) => this.#perform(each).then(() => each.name));
    const winner = await Promise.race(rivals);
    await this.#perform({ do: "step", name: `won by ${winner}` } as Action);
    await Promise.all(rivals);
    return winner;
  }

  async #step({ name, actions, fail, value = null }: Action, key: string): Promise<unknown> {
    writeSync(1, `step ${this.ctx.runId} ${name}\n`);
    const inner = await this.inTurn(actions);
    if (fail === "permanent") throw new PermanentFailure("boom");
    if (fail === "declined") throw new Declined("boom");
    if (fail === "always" || (fail === "once" && !this.ctx.attempts)) throw new Failure("boom");
    if (fail === "crash") throw new Error("boom");
    return { value, key, inner };
  }
}

function newRuns(items: Item[] = []): NewRun[] {
  const runs: NewRun[] = [];
  for (const { after = [], after_items = [], max_children: maxChildren, ...item } of items) {
    runs.push({
      jobType: item.job_type,
      data: item.data,
      queue: item.queue,
      uniqueKey: item.unique_key,
      after: [...after, ...after_items.map((position) => runs[position] as NewRun)],
      onDependencyFailure: item.run_anyway ? "run" : undefined,
      parentLimits: maxChildren === undefined ? undefined : { maxChildren },
    });
  }
  return runs;
}

function describe({ state, result = null }: Dependency): unknown[] {
  return [JobState[state], result];
}
