import { randomInt } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";

const LOWEST_PORT = 10_000;
const ATTEMPTS = 1000;
/** Node releases disagree on how to pad a shorter abstract socket name, and would miss each other's claims. */
const ABSTRACT_NAME_BYTES = 108;

function listen(options) {
  return new Promise((resolve) => {
    const server = createServer();
    server.once("error", () => resolve(undefined));
    server.listen(options, () => resolve(server.unref()));
  });
}

/** Ports that the kernel never gives to an outgoing connection. */
function portsOutsideEphemeralRange() {
  const [low, high] = readFileSync("/proc/sys/net/ipv4/ip_local_port_range", "utf8").trim().split(/\s+/).map(Number);
  return low - LOWEST_PORT >= 65_535 - high ? [LOWEST_PORT, low] : [high + 1, 65_536];
}

/** A TCP port that nothing uses, and that no other test process is given for as long as this one lives. */
export async function freePort() {
  const [from, to] = portsOutsideEphemeralRange();
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const port = randomInt(from, to);
    const claim = await listen({ path: `\0brine-test-port-${port}`.padEnd(ABSTRACT_NAME_BYTES, "_") });
    const trial = claim && (await listen({ port, host: "127.0.0.1" }));
    if (trial) {
      await new Promise((resolve) => trial.close(resolve));
      return port;
    }
    claim?.close();
  }
  throw new Error(`no free port between ${from} and ${to}`);
}
