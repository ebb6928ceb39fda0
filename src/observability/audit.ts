import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import { visibleJson } from "../util/visible-text.js";
import type { CheckResult } from "./checks.js";
import type { Logger } from "./log.js";
import { createLogFileFor, LogFile } from "./log-file.js";

const MODE = 0o600;
const MAX_TEXT_CHARACTERS = 4096;
/** How many limited lines of one kind a period has room for. */
const LIMIT = { periodMs: 600_000, perKind: 50, perSource: 20, summaryAfterMs: 5000, summaryEveryMs: 60_000 };

/** `user` is null where nobody can be named. `source` is an address, `local`, or the part of Salt that acted. */
export interface Actor {
  user: string | null;
  source: string | null;
}

export interface AuditEntry extends Actor {
  event: "job" | "runner" | "wheel" | "refusal" | "login" | "key" | "reload" | "control" | "start" | "stop" | "omitted";
  target?: string | null | undefined;
  jid?: string | undefined;
  /** Called only under `brine.audit.arguments`. */
  arguments?: (() => string) | undefined;
  [fact: string]: unknown;
}

/** A log in syslog or on a device has no folder that could take a file beside it. */
export function auditPath({ salt, brine }: Config): string {
  const isFile = salt.log_file.startsWith("/") && !/^\/(dev|proc)\//.test(salt.log_file);
  return brine.audit.file ?? join(isFile ? dirname(salt.log_file) : join(salt.root_dir, "var/log/salt"), "audit");
}

/** Who did what, one JSON line each. A line is written before the call that records it returns. */
export class AuditLog {
  readonly #config: Config;
  readonly #path: string;
  readonly #log: Logger;
  #file: LogFile | undefined;
  #period = { endsAt: 0, lines: new Map<string, number>() };
  readonly #omitted = new Map<string, number>();
  #summary: NodeJS.Timeout | undefined;
  #summarisedAt = Number.NEGATIVE_INFINITY;

  constructor(config: Config, log: Logger) {
    this.#config = config;
    this.#path = auditPath(config);
    this.#log = log;
  }

  /** As root, before the master becomes the account. */
  createFor(account: { uid: number; gid: number }): void {
    if (this.#config.brine.audit.enabled) createLogFileFor(account, this.#path, MODE, this.#log);
  }

  open(): void {
    if (!this.#config.brine.audit.enabled) return;
    const report = (reason: string) => this.#log.error(`cannot write to the audit log ${this.#path}: ${reason}`);
    this.#file = new LogFile(this.#path, report, { privateMode: MODE });
  }

  record({ event, user, source, target, jid, arguments: args, ...facts }: AuditEntry): void {
    if (!this.#file) return;
    const line = { time: new Date().toISOString(), event, user, source, target: target ?? null, jid: jid ?? null };
    const shown = this.#config.brine.audit.arguments ? args?.() : undefined;
    this.#file.write(`${visibleJson(JSON.stringify({ ...line, ...facts, arguments: shown }, shortened))}\n`);
  }

  /**
   * For what a minion or an unknown peer can cause at will. Past the limit, lines are only counted. Each `kind` has
   * its own room, so that noise of one kind hides no other, and it must come from a fixed set.
   */
  recordLimited(kind: string, entry: AuditEntry): void {
    const now = performance.now();
    if (now >= this.#period.endsAt) this.#period = { endsAt: now + LIMIT.periodMs, lines: new Map() };
    const { lines } = this.#period;
    const ofSource = `${kind} ${entry.source}`;
    const [all, own] = [lines.get(kind) ?? 0, lines.get(ofSource) ?? 0];
    if (all < LIMIT.perKind && own < LIMIT.perSource) {
      lines.set(kind, all + 1).set(ofSource, own + 1);
      this.record(entry);
      return;
    }
    this.#omitted.set(kind, (this.#omitted.get(kind) ?? 0) + 1);
    const waitMs = Math.max(LIMIT.summaryAfterMs, this.#summarisedAt + LIMIT.summaryEveryMs - now);
    this.#summary ??= setTimeout(() => this.summarise(), waitMs).unref();
  }

  /** Writes how many lines were left out since the last summary, if any. */
  summarise(): void {
    clearTimeout(this.#summary);
    this.#summary = undefined;
    if (this.#omitted.size === 0) return;
    this.#summarisedAt = performance.now();
    this.record({ event: "omitted", user: null, source: null, counts: Object.fromEntries(this.#omitted) });
    this.#omitted.clear();
  }

  check(): CheckResult {
    const failure = this.#file?.failure;
    if (failure) return { ok: false, detail: `cannot write to ${this.#path}: ${failure}` };
    return { ok: true, detail: this.#file ? this.#path : "off" };
  }
}

function shortened(_name: string, value: unknown): unknown {
  const isLong = typeof value === "string" && value.length > MAX_TEXT_CHARACTERS;
  return isLong ? `${value.slice(0, MAX_TEXT_CHARACTERS)}...` : value;
}
