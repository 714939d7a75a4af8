// BullMQ doing longhold's job. Usage: bullmq.cjs work REDIS_PORT ORIGIN_PORT, or submit REDIS_PORT SECONDS
"use strict";

const http = require("node:http");
const { text } = require("node:stream/consumers");
const { Queue, QueueEvents, Worker } = require("bullmq");

const [role, redisPort, argument] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(redisPort) };
const WIDTH = 64;

async function work(originPort) {
  const agent = new http.Agent({ keepAlive: true });
  const call = ({ data: { path, body } }) =>
    new Promise((resolve, reject) => {
      const options = { agent, host: "127.0.0.1", port: originPort, method: "POST", path };
      const keep = async (response) => ({
        status: response.statusCode,
        headers: response.headers,
        body: await text(response),
      });
      http.request(options, (response) => resolve(keep(response))).on("error", reject).end(body);
    });
  await new Worker("calls", call, { connection, concurrency: WIDTH }).waitUntilReady();
  console.log("ready");
}

// Prints the jobs that were done, and the seconds that they took.
async function submit(seconds) {
  const queue = new Queue("calls", { connection });
  // By default it listens from its first read, which may come after the first job has ended.
  const events = new QueueEvents("calls", { connection, lastEventId: `${Date.now() - 1}-0` });
  await Promise.all([queue.waitUntilReady(), events.waitUntilReady()]);
  const start = performance.now();
  const elapsed = () => (performance.now() - start) / 1000;
  let jobs = 0;
  const submitter = async () => {
    while (elapsed() < seconds) {
      const path = `/orders/${jobs++}`;
      const job = await queue.add("call", { path, body: '{"amount": 42}' });
      const result = await job.waitUntilFinished(events, 60_000);
      if (result.status !== 200 || result.body !== path) {
        throw new Error(`the wrong result for ${path}`);
      }
    }
  };
  queue.setMaxListeners(0);
  events.setMaxListeners(0);
  await Promise.all(Array.from({ length: WIDTH }, submitter));
  console.log(`done ${jobs} ${elapsed()}`);
  await Promise.all([queue.close(), events.close()]);
}

({ work, submit })[role](Number(argument));
