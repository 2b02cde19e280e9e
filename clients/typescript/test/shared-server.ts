import { after } from "node:test";
import { Client } from "../src/index.js";
import { Server } from "./support.js";

export const server = await new Server().start();
export const { address } = server;
export const client = new Client({ address });
after(() => client.close().then(() => server.remove()));
