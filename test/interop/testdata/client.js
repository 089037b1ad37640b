// Makes the calls of clients_test.go with Node's http module.
// Usage: node client.js URL CA-FILE CALLS-AS-JSON
const { once } = require("node:events");
const fs = require("node:fs");
const { pipeline } = require("node:stream/promises");

async function main(base, caFile, calls) {
  const http = require(base.startsWith("https:") ? "node:https" : "node:http");
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1, ca: fs.readFileSync(caFile) });
  for (const call of JSON.parse(calls)) {
    const body = fs.readFileSync(call.Input);
    const headers = {};
    if (call.Chunked) headers["Transfer-Encoding"] = "chunked";
    else if (body.length > 0) headers["Content-Length"] = body.length;
    if (call.Expect) headers.Expect = "100-continue";

    const request = http.request(base + call.Target, { agent, method: call.Method, headers });
    if (call.Expect) await once(request, "continue");
    request.end(body);
    const [response] = await once(request, "response");
    console.log(response.socket.localPort, response.statusCode, response.headers["x-request"]);
    await pipeline(response, fs.createWriteStream(call.Output));
  }
  agent.destroy();
}

main(...process.argv.slice(2));
