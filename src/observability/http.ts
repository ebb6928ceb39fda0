import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { bareHost } from "../util/hosts.js";
import { type Checks, checkLines, type Verdict } from "./checks.js";
import { type Logger, throttled } from "./log.js";
import type { Metrics } from "./metrics.js";

/** Fits in the descriptors that the request port leaves free. */
const MAX_CONNECTIONS = 24;
const REQUEST_TIMEOUT_MS = 10_000;
const TEXT = "text/plain; charset=utf-8";

interface Answer {
  status: number;
  contentType: string;
  text: string;
}

/** Serves the read-only health port. Rejects with the bind's own error, and can then be called again. */
export async function serveHealth(at: { host: string; port: number }, checks: Checks, metrics: Metrics, log: Logger) {
  const warn = throttled(log);
  const server = createServer(async (request, response) => {
    const { status, contentType, text } = await answerTo(request, checks, metrics).catch((error: unknown) => {
      warn("answer", { err: error }, "the health port could not answer");
      return plain(500, "internal error; see the master's log");
    });
    response.writeHead(status, {
      "Content-Type": contentType,
      "Content-Length": Buffer.byteLength(text),
      "Cache-Control": "no-store",
      "X-Content-Type-Options": "nosniff",
      Allow: "GET, HEAD, OPTIONS",
    });
    response.end(text);
  });
  const sockets = new Set<Socket>();
  const evicted = metrics.counter("brine_health_evictions_total", "Health connections closed to make room.");
  // At the limit the oldest is closed, not the newest: idle connections must not make a healthy master fail its probes.
  server.setTimeout(REQUEST_TIMEOUT_MS).on("connection", (socket: Socket) => {
    sockets.add(socket.once("close", () => sockets.delete(socket)));
    const [oldest] = sockets;
    if (!oldest || sockets.size <= MAX_CONNECTIONS) return;
    sockets.delete(oldest.destroy());
    evicted.inc();
  });
  await once(server.listen({ host: bareHost(at.host), port: at.port }), "listening");
  server.on("error", (error) => warn("accept", { err: error }, "the health port could not accept"));
}

async function answerTo(request: IncomingMessage, checks: Checks, metrics: Metrics): Promise<Answer> {
  // OPTIONS is what HAProxy sends unless told otherwise.
  if (!["GET", "HEAD", "OPTIONS"].includes(request.method ?? "")) return plain(405, "the health port is read-only");
  const [path, query] = (request.url ?? "").split("?", 2);
  const options = new URLSearchParams(query);
  const json = options.get("format") === "json" || (request.headers.accept ?? "").includes("application/json");
  const show = (verdict: Verdict) => present(verdict, json ? "json" : options.has("verbose") ? "verbose" : "brief");
  switch (path) {
    case "/livez":
      return show(checks.liveness());
    case "/readyz":
    case "/healthz": {
      const answer = show(checks.readiness());
      // On a 404, HAProxy's disable-on-404 sends no new connections and keeps the open ones.
      return answer.status === 503 && options.get("unready") === "404" ? { ...answer, status: 404 } : answer;
    }
    case "/metrics":
      return { status: 200, ...(await metrics.scrape()) };
    default:
      return plain(404, "not found; try /livez, /readyz, /healthz or /metrics");
  }
}

function present(verdict: Verdict, form: "json" | "verbose" | "brief"): Answer {
  const status = verdict.ok ? 200 : 503;
  if (form === "json") return { status, contentType: "application/json", text: `${JSON.stringify(verdict)}\n` };
  const checks = verdict.checks.filter((check) => form === "verbose" || !check.ok);
  return plain(status, [...checkLines({ ...verdict, checks }), verdict.ok ? "ok" : "failed"].join("\n"));
}

function plain(status: number, text: string): Answer {
  return { status, contentType: TEXT, text: `${text}\n` };
}
