// `brine-fleet serve`: the page's files, and a few read-only questions to the master.
import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { hostname } from "node:os";
import { gzipSync } from "node:zlib";
import type { Config } from "../../config/config.js";
import { askMaster } from "../../control/client.js";
import type { FleetTable, JobDetail } from "../../fleet/report.js";
import { BrineError, errorCode, errorMessage } from "../../util/errors.js";
import type { Health } from "./page/api.js";
import { STYLE } from "./page/style.js";

const MAX_CONNECTIONS = 64;
const REQUEST_TIMEOUT_MS = 10_000;
/** Any port, since an SSH tunnel may have another. A site that points its own name at loopback has neither name. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i;
const LIBRARIES = ["preact", "preact/hooks", "preact/jsx-runtime"];

const IMPORT_MAP = JSON.stringify({ imports: Object.fromEntries(LIBRARIES.map((name) => [name, `./lib/${name}.js`])) });
const HTML = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Brine fleet</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="style.css">
<script type="importmap">${IMPORT_MAP}</script>
<script type="module" src="cli/fleet/page/app.js"></script>
<body><noscript>This page needs JavaScript. brine-fleet prints the same as a table.</noscript></body>
</html>
`;

const HEADERS = {
  "content-security-policy": [
    "default-src 'none'",
    `script-src 'self' 'sha256-${createHash("sha256").update(IMPORT_MAP).digest("base64")}'`,
    "style-src 'self'",
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ].join("; "),
  "cache-control": "no-store",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};

interface Reply {
  status: number;
  type: string;
  body: string | Buffer;
}

const refusal = (status: number, body: string): Reply => ({ status, type: "text/plain", body: `${body}\n` });

/** All that can be served is read at the start, so that no request names a file. */
function readFiles(): Map<string, Reply> {
  const script = (url: URL): Reply => ({ status: 200, type: "text/javascript", body: readFileSync(url) });
  const dist = new URL("../../", import.meta.url);
  const own = readdirSync(new URL("page", import.meta.url)).filter((name) => name.endsWith(".js"));
  const modules = ["fleet/report.js", "util/visible-text.js", ...own.map((name) => `cli/fleet/page/${name}`)];
  return new Map([
    ["", { status: 200, type: "text/html", body: HTML }],
    ["style.css", { status: 200, type: "text/css", body: STYLE }],
    ...modules.map((path) => [path, script(new URL(path, dist))] as const),
    ...LIBRARIES.map((name) => [`lib/${name}.js`, script(new URL(import.meta.resolve(name)))] as const),
  ]);
}

/** Only these parts of `status` are passed on. Others hold paths and addresses of services. */
async function askHealth(config: Config): Promise<Health> {
  type Status = Omit<Health, "host" | "members"> & { cluster?: { members?: Health["members"] } };
  const { phase, version, uptime_seconds, ready, checks, cluster } = await askMaster<Status>(config, "status");
  const members = cluster?.members?.map(({ name, state }) => ({ name, state }));
  return { host: hostname(), phase, version, uptime_seconds, ready, checks, members };
}

/** Lists are sorted here, since for a large fleet that would stall the page. */
const byId = new Intl.Collator("en", { numeric: true }).compare;

async function askFleet(config: Config): Promise<FleetTable> {
  const table = await askMaster<FleetTable>(config, "fleet", { detail: "brief" });
  table.minions.sort((a, b) => byId(a.id, b.id));
  return table;
}

async function askJob(config: Config, jid: string): Promise<JobDetail | null> {
  const job = await askMaster<JobDetail | null>(config, "fleet-job", { jid });
  job?.targets.sort(([a], [b]) => byId(a, b));
  return job;
}

function ask(config: Config, path: string, query: URLSearchParams): Promise<unknown> | undefined {
  const id = query.get("id") ?? "";
  if (path === "api/fleet") return askFleet(config);
  if (path === "api/minion") return askMaster(config, "fleet", { tgt: [id], tgtType: "list", detail: "history" });
  if (path === "api/jobs") return askMaster(config, "fleet-jobs");
  if (path === "api/job") return askJob(config, id);
  return path === "api/health" ? askHealth(config) : undefined;
}

/** Resolves with the page's address. Its first folder is the token, which every relative link then carries. */
export async function servePage(config: Config, port: number): Promise<string> {
  // A master that is down may come back, but a user who may not ask it would get a page that never works.
  await askMaster(config, "readiness").catch((error) => {
    if (errorCode(error) === "CONTROL_DENIED") throw error;
  });
  const files = readFiles();
  const token = randomBytes(24).toString("base64url");
  const digest = (text: string) => createHash("sha256").update(text).digest();

  async function answer({ method, url = "", headers }: IncomingMessage): Promise<Reply> {
    if (!LOOPBACK_HOST.test(headers.host ?? ""))
      return refusal(403, "This page is served only as 127.0.0.1 or localhost.");
    const [, given = "", path = "", query] = /^\/([^/?]*)\/([^?]*)(?:\?(.*))?$/s.exec(url) ?? [];
    if (!timingSafeEqual(digest(given), digest(token)))
      return refusal(403, "Open the whole address that brine-fleet serve printed.");
    if (method !== "GET" && method !== "HEAD") return refusal(405, "This page is read-only.");
    const asked = ask(config, path, new URLSearchParams(query));
    if (!asked) return files.get(path) ?? refusal(404, "There is no such page.");
    return { status: 200, type: "application/json", body: JSON.stringify(await asked) };
  }

  const server = createServer({ requestTimeout: REQUEST_TIMEOUT_MS }, async (request, response) => {
    const { status, type, body } = await answer(request).catch((error) => refusal(503, errorMessage(error)));
    // A large fleet is megabytes at each refresh, often through an SSH tunnel.
    const isPacked = /\bgzip\b/.test(String(request.headers["accept-encoding"]));
    if (isPacked) response.setHeader("content-encoding", "gzip");
    response.writeHead(status, { ...HEADERS, "content-type": `${type}; charset=utf-8` });
    response.end(isPacked ? gzipSync(body, { level: 1 }) : body);
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, "127.0.0.1"), "listening").catch((cause) => {
    const remedy = "Choose another with --port, or leave that out for a free one.";
    throw new BrineError("BIND_FAILED", `cannot listen on port ${port} (${errorCode(cause)})`, { remedy, cause });
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/${token}/`;
}
