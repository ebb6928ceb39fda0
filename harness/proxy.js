import { once } from "node:events";
import { connect, createServer } from "node:net";
import { freePort } from "./ports.js";

/** A link that can be broken in the ways that real ones break. */
class TcpProxy {
  /** While set, it swallows everything and closes nothing, like a firewall that drops. */
  cut = false;
  accepted = 0;
  idleCloses = 0;
  swallowedBytes = 0;
  #sockets = new Set();
  #deafClients = new Set();
  #clients = new Set();
  #closed = false;
  #server;

  constructor(port, target, idleMs) {
    this.port = port;
    this.#server = createServer({ noDelay: true }, (client) => this.#accept(client, target, idleMs));
  }

  /** Closes the open links, and refuses new ones until `restore`. */
  disconnect() {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  /** The open links stay open, but what the target sends on them is lost, until `disconnect` or `restore` ends them. */
  swallow() {
    for (const client of this.#clients) this.#deafClients.add(client);
  }

  async restore() {
    this.cut = false;
    for (const client of this.#deafClients) client.destroy();
    if (!this.#server.listening && !this.#closed) await once(this.#server.listen(this.port, "127.0.0.1"), "listening");
  }

  close() {
    this.#closed = true;
    this.disconnect();
  }

  #accept(client, target, idleMs) {
    this.accepted += 1;
    this.#own(client);
    if (this.cut) return;
    this.#clients.add(client);
    const upstream = this.#own(connect({ ...target, noDelay: true }));
    this.#relay(client, upstream);
    this.#relay(upstream, client);
    client.setTimeout(idleMs, () => {
      this.idleCloses += 1;
      client.destroy();
    });
  }

  #own(socket) {
    this.#sockets.add(socket);
    socket.on("close", () => {
      for (const set of [this.#sockets, this.#clients, this.#deafClients]) set.delete(socket);
    });
    return socket.on("error", () => {});
  }

  #relay(from, to) {
    from.on("data", (chunk) => {
      if (this.cut || this.#deafClients.has(to)) this.swallowedBytes += chunk.length;
      else to.write(chunk);
    });
    from.on("close", () => this.cut || to.destroy());
  }
}

/**
 * A TCP proxy on 127.0.0.1 to a port of `host`, where it shows as `localAddress`. It closes a link that has been
 * silent for `idleMs`. For a minion's publish link, give its `port` as the minion's `publish_port`.
 */
export async function startProxy(site, targetPort, { host = "127.0.0.1", localAddress, idleMs = 0 } = {}) {
  const proxy = new TcpProxy(await freePort(), { host, port: targetPort, localAddress }, idleMs);
  site.onClose(() => proxy.close());
  await proxy.restore();
  return proxy;
}
