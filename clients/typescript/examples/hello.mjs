import { Client, Worker } from "dueline";

// Both read DUELINE_ADDRESS; the default is 127.0.0.1:7717.
const client = new Client();
const worker = new Worker({ capacity: 10 });

worker.handle("greet", async (_ctx, { name }) => `Hello, ${name}!`);
const working = worker.run();

const run = await client.enqueue("greet", { name: "world" });
console.log(await run.result());

worker.stop();
await working;
await client.close();
