import { once } from "node:events";
import { connect, createServer } from "node:net";
import { freePort } from "./ports.js";

/**
 * A TCP proxy on 127.0.0.1 to a port of `host`, where it shows as `localAddress`. It closes a link that has been
 * silent for `idleMs`. Once `cut` is set it swallows everything and closes nothing, like a firewall that drops.
 */
export async function startProxy(site, targetPort, { host = "127.0.0.1", localAddress, idleMs = 0 } = {}) {
  const proxy = { port: await freePort(), cut: false, accepted: 0, idleCloses: 0 };
  const own = (socket) => {
    site.onClose(() => socket.destroy());
    return socket.on("error", () => {});
  };
  const relay = (from, to) =>
    from.on("data", (chunk) => proxy.cut || to.write(chunk)).on("close", () => proxy.cut || to.destroy());
  const server = createServer((client) => {
    proxy.accepted += 1;
    own(client);
    if (proxy.cut) return;
    const upstream = own(connect({ host, port: targetPort, localAddress }));
    relay(client, upstream);
    relay(upstream, client);
    client.setTimeout(idleMs, () => {
      proxy.idleCloses += 1;
      client.destroy();
    });
  });
  await once(server.listen(proxy.port, "127.0.0.1"), "listening");
  site.onClose(() => server.close());
  return proxy;
}
