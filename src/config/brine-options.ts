import { clusterSettings } from "./sections/cluster.js";
import { limitSettings } from "./sections/limits.js";
import {
  count,
  MIB,
  numeric,
  oneOf,
  optional,
  port,
  positiveSeconds,
  type Setting,
  seconds,
  strictFlag,
  text,
  texts,
} from "./setting.js";

const saltPython: Setting<string | false | null> = {
  fallback: null,
  expected: "the path of a Python that has Salt, or False",
  read: (value) => (typeof value === "string" || value === false || value === null ? value : undefined),
};

const absolutePath: Setting<string> = {
  fallback: "",
  expected: "an absolute path",
  read: (value) => (typeof value === "string" && value.startsWith("/") ? value : undefined),
};

function span(fallback: number, least: number): Setting<number> {
  return numeric(fallback, `a number of seconds from ${least} to 86400`, (its) => its >= least && its <= 86_400);
}

/** Brine's own options, under the `brine:` key. */
export const brineOptions = {
  /** The Python of the Salt that work is handed to, or `False` for none. `BRINE_SALT_PYTHON` does the same. */
  salt_python: saltPython,
  /** How events are framed for listeners, `bare` or `length`. By default, as the installed Salt expects. */
  event_framing: optional(oneOf("bare", ["bare", "length"])),
  /** The minion data cache on disk, `per-minion` (3006, 3007) or `banks` (3008). By default, as the installed Salt. */
  cache_layout: optional(oneOf("banks", ["per-minion", "banks"])),
  /** The ids that may relay returns. If empty, those that Salt's master recorded under `order_masters`. */
  syndics: texts(),
  audit: {
    /** Whether the master keeps an audit log. */
    enabled: strictFlag(true),
    /** Its absolute path. By default `audit`, beside `log_file`. */
    file: optional(absolutePath),
    /** Adds the arguments of jobs and runners, which can be secrets. */
    arguments: strictFlag(false),
  },
  cluster: clusterSettings,
  fleet: {
    /** A minion whose last highstate is older than this is stale. A day and two hours leave room for a daily run's splay. */
    stale_seconds: positiveSeconds(93_600),
  },
  health: {
    /** The address of the health port. A load balancer or a kubelet on another address needs `0.0.0.0`. */
    interface: text("127.0.0.1"),
    /** Serves `/livez`, `/readyz`, `/healthz` and `/metrics`. */
    port: port(4507),
    /** The pause between the master's pings of its own request port. */
    probe_seconds: positiveSeconds(2),
    /** How long such a ping may take. Two misses in a row fail readiness; a busy master allows one ping eight times as long. */
    probe_timeout_seconds: positiveSeconds(4),
  },
  keys: {
    /**
     * Removals this soon after a rotation share the next one, unless a job comes first. Also the longest that a rotation
     * waits for minions to fetch the last key.
     */
    rotation_gap_seconds: seconds(30),
  },
  limits: limitSettings,
  pillar: {
    /** How many large pillars may wait for the thread that compiles them. */
    queue: count(10_000, 1),
    /** How long a large pillar may wait and compile. Minions give up after 60 s, and then never hear why. */
    timeout_seconds: seconds(50),
  },
  publish: {
    /** After this long without a publication, the watchdog sends a beacon, which minions ignore. */
    beacon_seconds: span(10, 0.05),
    /** How long the publish daemon may keep the watchdog waiting before it is replaced. */
    stall_seconds: span(3, 0.5),
    /** How long a job waits for a minion that is not subscribed, if its caller gives no deadline. */
    hold_seconds: span(13, 0),
    /** `brine` does not wait for a minion that has been gone for longer than this. */
    absent_seconds: span(30, 0),
    /** How many jobs of `--deliver-within` may wait. */
    waiting_jobs: count(1000, 0),
    /** What those jobs may take: their arguments, and 128 bytes for each target that has not returned. */
    waiting_bytes: count(64 * MIB, 1024),
    /** A job that has waited this long is reported as undelivered, and never sent. */
    expire_seconds: span(20, 1),
    /** Liveness fails when one publish daemon after another has failed for this long. */
    recovery_seconds: span(60, 1),
    /** How many publications may wait. */
    queue_length: count(10_000, 1),
    /** The memory that slow subscribers may hold in the publish daemon, and waiting jobs in the master. */
    backlog_bytes: count(256 * MIB, 32 * MIB),
  },
  roots: {
    /** How long a mount that holds `file_roots` or `pillar_roots` may stay silent before the requests that need it fail. */
    timeout_seconds: seconds(10),
  },
  storage: {
    /** What one minion may add to the job cache, for each day of `keep_jobs_seconds`. */
    minion_job_bytes: count(512 * MIB, 1024),
    /** What one minion may hold in files from `cp.push`. */
    minion_push_bytes: count(512 * MIB, 1024),
    /** Events that may wait for the reactor, and likewise for each other service. One sender gets at most half. */
    service_backlog_bytes: count(2048 * MIB, 1024),
  },
  workers: {
    /** Calls that may wait for a Salt worker. */
    queue: count(10_000, 1),
    /** How long a call to Salt may take. Minions give up after 60 s, and then never hear why. */
    timeout_seconds: count(50, 1, 86_400),
    /** How long a wheel function, or a runner called by a minion, may run on after its caller was told that it is late. */
    runner_timeout_seconds: count(3600, 1, 86_400),
    /** How long a stop waits for running runners. It then ends them, and records each as failed. */
    stop_seconds: span(30, 0),
    /** A worker above this is replaced after its call, and one above twice this at once. */
    max_memory_mib: count(1024, 1),
    /** Workers other than the first end after this long without work. */
    idle_seconds: count(600, 1, 86_400),
  },
};
