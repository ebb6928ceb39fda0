// Without NATS, only their health ports can tell a member whether the others are any better off.
import { get } from "node:http";
import { isIPv6 } from "node:net";
import { hostname } from "node:os";
import type { Config } from "../../config/config.js";
import { errorCode } from "../../util/errors.js";
import { bareHost } from "../../util/hosts.js";

const TIMEOUT_MS = 1500;

type Answer = "ready" | "unready" | "refused" | "unknown";

/** Where the other members can ask for this one's readiness. */
export function healthAddress({ brine: { health } }: Config): string | undefined {
  if (!health.port) return undefined;
  const bound = bareHost(health.interface);
  const host = bound === "0.0.0.0" || bound === "::" ? hostname() : bound;
  return `${isIPv6(host) ? `[${host}]` : host}:${health.port}`;
}

/** True only if that is certain. A refusal may come from a firewall, so it counts only beside an answer. */
export async function noPeerIsReady(addresses: (string | undefined)[], own: string | undefined): Promise<boolean> {
  const answers = await Promise.all(
    addresses.map((address) => (address && address !== own ? ask(address) : "unknown")),
  );
  if (answers.includes("ready") || answers.includes("unknown")) return false;
  return answers.length === 0 || answers.includes("unready");
}

function ask(address: string): Promise<Answer> {
  return new Promise<Answer>((resolve) => {
    get(`http://${address}/readyz`, { agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) }, (response) => {
      response.destroy();
      resolve(response.statusCode === 200 ? "ready" : response.statusCode === 503 ? "unready" : "unknown");
    }).on("error", (error) => resolve(errorCode(error) === "ECONNREFUSED" ? "refused" : "unknown"));
  }).catch(() => "unknown");
}
