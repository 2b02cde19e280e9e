/** Generates handlers, replays each at every step and wait, and checks that all replays agree. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { type Context, PermanentFailure, StepFailed } from "../src/index.js";
import { callHandler } from "../src/testing/index.js";

type Part = (ctx: Context) => Promise<string>;

/** A part's value says which branches it took. `ran` gets the name of each step that runs. */
function generator(seed: number, ran: string[]): (depth: number) => Part {
  let names = 0;
  const below = (limit: number) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % limit;
  };
  const step = (): Part => {
    const [item, fails] = [String(++names), below(4) === 0];
    const work = async () => {
      ran.push(item);
      for (let turns = below(6); turns; turns--) await nextTurn();
      if (fails) throw new PermanentFailure(item);
      return item;
    };
    return (ctx) =>
      ctx.step({ name: "work", item }, work).catch((error) => {
        if (error instanceof StepFailed) return `failed ${error.details.message}`;
        throw error;
      });
  };
  const part = (depth: number): Part => {
    if (!depth) return step();
    const [a, b, then] = [part(depth - 1), part(below(depth)), step()];
    const both = (ctx: Context) => (below(2) ? [a(ctx), b(ctx)] : [b(ctx), a(ctx)]);
    const shapes: Part[] = [
      async (ctx) => `${await a(ctx)}, ${await b(ctx)}`,
      async (ctx) => `all(${(await Promise.all(both(ctx))).sort()})`,
      async (ctx) => `race(${await Promise.race(both(ctx))}) ${await then(ctx)}`,
    ];
    return shapes[below(shapes.length)] as Part;
  };
  return part;
}

test("every replay of a generated handler takes the same branches, and no step runs twice", async () => {
  for (let seed = 1; seed <= 60; seed++) {
    const ran: string[] = [];
    const generate = generator(seed * 7_919, ran);
    const parts = [generate(3), generate(2)];
    const seen = parts.map(() => new Set<string>());
    const trial = await callHandler(async (ctx) => {
      for (const [index, part] of parts.entries()) {
        seen[index]?.add(await part(ctx));
        await ctx.wait("nap", 1);
      }
    });
    assert.equal(trial.outcome, "succeeded", `seed ${seed}: ${trial.info}`);
    for (const values of seen)
      assert.equal(values.size, 1, `seed ${seed}: ${[...values].join(" | ")}`);
    assert.equal(new Set(ran).size, ran.length, `seed ${seed}`);
  }
});
