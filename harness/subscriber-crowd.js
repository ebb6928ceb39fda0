// A program: connects COUNT ZeroMQ subscribers to PORT on loopback at once, and holds them for HOLD_MS.
import { setTimeout as sleep } from "node:timers/promises";
import { Context } from "zeromq";
import { NamedSubscriber } from "../dist/transport/named-subscriber.js";

const [port, count, holdMs = 900_000] = process.argv.slice(2).map(Number);
const context = new Context({ maxSockets: count * 3, blocky: false });

/** libzmq subscribes again after a reconnect only on a socket that is being read. */
async function discardAll(socket) {
  for await (const _ of socket);
}

// The binding takes `context` out of the object that it is given, so each socket needs its own.
const options = () => ({ context, linger: 0, reconnectInterval: 1000 });
const sockets = Array.from({ length: count }, (_, n) => new NamedSubscriber(`crowd-${process.pid}-${n}`, options()));
for (const socket of sockets) {
  socket.subscribe();
  socket.connect(`tcp://127.0.0.1:${port}`);
  void discardAll(socket);
}
await sleep(holdMs);
for (const socket of sockets) socket.close();
