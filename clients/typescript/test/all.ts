// One process for every file, since starting a server costs more than a file's tests do.
import "./batch.test.js";
import "./client.test.js";
import "./connection.test.js";
import "./console.test.js";
import "./generated-handlers.test.js";
import "./jobs.test.js";
import "./older-server.test.js";
import "./replay.test.js";
import "./test-clock.test.js";
import "./testing.test.js";
import "./undo.test.js";
import "./values.test.js";
import "./worker.test.js";
import "./workflow.test.js";
