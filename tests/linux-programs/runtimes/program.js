// A worker thread, the event loop's sockets and files, compiled code, and a child process.
const { execFileSync } = require("node:child_process");
const { once } = require("node:events");
const { mkdtemp, readFile, rm, writeFile } = require("node:fs/promises");
const { createServer, get } = require("node:http");
const { Worker } = require("node:worker_threads");

async function main() {
  const source = "let sum = 0; for (let n = 0; n < 1e6; n++) sum += n; require('worker_threads').parentPort.postMessage(sum)";
  console.log(await once(new Worker(source, { eval: true }), "message"));

  const server = createServer((request, reply) => reply.end(request.url)).listen(0, "127.0.0.1");
  await once(server, "listening");
  const [reply] = await once(get(`http://127.0.0.1:${server.address().port}/path`), "response");
  console.log(String(await once(reply, "data")));
  server.close();

  const folder = await mkdtemp("/tmp/node-");
  await writeFile(`${folder}/file`, execFileSync("echo", ["a child"]));
  console.log(await readFile(`${folder}/file`, "utf8"));
  await rm(folder, { recursive: true });
}

main();
