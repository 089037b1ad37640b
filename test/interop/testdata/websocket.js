// Talks to the WebSocket of server.js, and prints what happens.
// Usage: node websocket.js URL CA-FILE
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const { WebSocket } = require("ws");

async function main(url, caFile) {
  const socket = new WebSocket(url, ["chat"], { ca: fs.readFileSync(caFile) });
  console.log(String(await once(socket, "message").then(([data]) => data)), socket.protocol, socket.extensions);

  socket.ping("there?");
  console.log("pong", String(await once(socket, "pong")));

  const data = randomBytes(1 << 20);
  socket.send(data.subarray(0, 1000), { fin: false });
  socket.send(data.subarray(1000));
  const [echo] = await once(socket, "message");
  console.log("same", data.equals(echo));

  socket.close(4000);
  const [code] = await once(socket, "close");
  console.log("closed", code);
}

main(...process.argv.slice(2));
