// The application of servers_test.go, with a WebSocket that echoes.
// Usage: node server.js ADDRESS PORT
const http = require("node:http");
const { WebSocketServer } = require("ws");

const server = http.createServer(async (request, response) => {
  const parts = [];
  for await (const part of request) parts.push(part);
  const body = Buffer.concat(parts);
  response.setHeader("X-Request", `${request.method} ${request.url}`);
  if (request.url === "/204" || request.url === "/304") {
    response.writeHead(Number(request.url.slice(1))).end();
  } else if (request.url === "/stream") {
    response.write(body.subarray(0, body.length >> 1));
    response.end(body.subarray(body.length >> 1));
  } else {
    response.writeHead(200, { "Content-Length": body.length }).end(body);
  }
});
// An idle connection that closes just as a POST arrives would fail that POST.
server.keepAliveTimeout = 600_000;

new WebSocketServer({ server, perMessageDeflate: true }).on("connection", (socket) => {
  socket.send("welcome");
  socket.on("message", (data, binary) => socket.send(data, { binary }));
});
server.listen(Number(process.argv[3]), process.argv[2]);
