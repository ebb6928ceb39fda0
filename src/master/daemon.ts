import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { issueUserKeys, type UserKeys } from "../auth/access-keys.js";
import type { Config } from "../config/config.js";
import { controlSocketPath } from "../control/client.js";
import { noteConfigDir } from "../control/locate.js";
import { Control } from "../control/server.js";
import { type Actor, AuditLog } from "../observability/audit.js";
import { Checks } from "../observability/checks.js";
import { attempting } from "../observability/log.js";
import { Logging } from "../observability/logging.js";
import { Metrics } from "../observability/metrics.js";
import { SystemdNotifier } from "../observability/systemd.js";
import { callerName } from "../os/account-name.js";
import { STOPPING_TITLE } from "../os/processes.js";
import { bindOrExplain } from "../transport/bind/bind.js";
import { endpointsOf, requireUsablePort } from "../transport/bind/endpoints.js";
import { stopLimitMs } from "../transport/bind/retry.js";
import { Condition } from "../util/condition.js";
import { OCCUPIED } from "../util/error-codes.js";
import { BrineError } from "../util/errors.js";
import { hostAndPort } from "../util/hosts.js";
import { VERSION } from "../util/version.js";
import { type Master, startMaster } from "./master.js";
import {
  accountToBecome,
  become,
  createFolders,
  MASTER_FOLDERS,
  requireWritable,
  unusablePath,
} from "./process/account.js";
import { openPidfile } from "./process/pidfile.js";
import { lockSockDir } from "./process/sock-dir-lock.js";
import { followConfigFiles, type Reloader } from "./reload.js";

const READY_POLL_MS = 50;
/** systemd waits this much longer than the master, which then reports an overdue stop itself. */
const EXIT_MS = 5000;
const HEAP_GROWTH_PERCENT = 30;
/** Salt's code for "the ports are not available", which init scripts know. */
const EXIT_OCCUPIED = 4;

/** A master as a process: its user, lock, log, pidfile, signals, health port and exit code. */
export class Daemon {
  readonly #logging: Logging;
  readonly #audit: AuditLog;
  readonly #systemd: SystemdNotifier;
  readonly #checks = new Checks();
  readonly #control = new Control();
  #starting: Promise<Master> | undefined;
  #master: Master | undefined;
  #stopping = false;
  #reloader: Reloader | undefined;
  readonly #changed = new Condition();
  /** As it was at the start. */
  readonly #config: Config;
  readonly #withFlags: (config: Config) => Config;

  /** `withFlags` puts the command line's values over a config that was read again. */
  constructor(config: Config, withFlags: (config: Config) => Config) {
    this.#config = config;
    this.#withFlags = withFlags;
    this.#logging = new Logging(config);
    this.#audit = new AuditLog(config, this.#logging.log);
    this.#systemd = new SystemdNotifier(this.#logging.log);
  }

  /** Starts the master. From here on the process ends by a signal or a fault, and reports either itself. */
  async run(): Promise<void> {
    // On a host with much memory V8 lets garbage grow to three times the live heap, which is much with a large fleet.
    setFlagsFromString(`--heap-growing-percent=${HEAP_GROWTH_PERCENT}`);
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => void this.#stop(signal, 0));
    process.on("SIGHUP", () => void this.#reload({ user: null, source: "SIGHUP" }).catch(() => {})); // A failure is in the log and in status.
    // Without a handler, Node would open its debugger to every local user.
    process.on("SIGUSR1", () => this.#logging.reopen());
    process.on("uncaughtException", (error) => {
      // Nothing that was half done can be trusted, so there is no orderly stop.
      this.#logging.fatal(error);
      process.exit(1);
    });
    this.#addStatus();
    this.#control.handle("reload", (_args, caller) => this.#reload(caller));
    try {
      await this.#start();
    } catch (error) {
      this.#logging.fatal(error);
      await this.#stop("a failed start", error instanceof BrineError && OCCUPIED.has(error.code) ? EXIT_OCCUPIED : 1);
    }
  }

  get #phase(): string {
    return this.#master?.phase ?? (this.#stopping ? "draining" : "starting");
  }

  async #start(): Promise<void> {
    const config = this.#config;
    const { log } = this.#logging;
    const endpoints = endpointsOf(config);
    for (const endpoint of Object.values(endpoints)) requireUsablePort(endpoint);
    const user = callerName();
    const { writePidfile, userKeys } = await this.#prepareAndDropRoot();
    const audit = this.#audit;
    audit.record({ event: "start", user, source: "local", version: VERSION, pid: process.pid });
    this.#checks.add({ name: "audit_log", affects: "nothing", read: () => audit.check() });
    attempting(
      log,
      "commands will not find this master while its config is broken",
      "warn",
    )(() => noteConfigDir(config));
    await this.#control.listen(controlSocketPath(config), log).catch((cause: unknown) => {
      throw unusablePath(config, "sock_dir", cause);
    });

    const metrics = new Metrics();
    const { live, salt, reloader } = followConfigFiles(config, {
      log,
      withFlags: this.#withFlags,
      isStopping: () => this.#stopping,
    });
    // First, so that the other parts see the new level.
    live.reloads.onReload((next) => this.#logging.prepareLevels(next));
    this.#checks.add({ name: "config", affects: "nothing", read: () => reloader.check() });
    this.#control.addStatus("config", () => reloader.status());
    this.#starting = startMaster({
      live,
      salt,
      log,
      audit,
      checks: this.#checks,
      metrics,
      control: this.#control,
      userKeys,
    });
    const master = await this.#starting;
    live.onRead = undefined;
    if (this.#stopping) return;
    this.#master = master;
    this.#reloader = reloader;
    this.#changed.notify();
    writePidfile();

    // The health port is last: minions do not need it, and if another master runs, the error should name a main port.
    const { serveHealth } = await import("../observability/http.js");
    await bindOrExplain({ ...endpoints.health, log }, () => serveHealth(endpoints.health, this.#checks, metrics, log));
    this.#systemd.feedWatchdog(this.#checks);
    await this.#announceWhenReady();
  }

  /** Does all that may need root, and then gives root up, so that every later file and child is the user's. */
  async #prepareAndDropRoot(): Promise<{ writePidfile: () => void; userKeys: UserKeys }> {
    const config = this.#config;
    const account = accountToBecome(config);
    createFolders(config, account);
    await lockSockDir(config, account, this.#logging.log);
    const pidfile = openPidfile(config, account);
    process.on("exit", pidfile.remove);
    requireWritable(config, "cachedir");
    const userKeys = await issueUserKeys(config, this.#logging.log);
    if (account) {
      this.#logging.createFor(account);
      this.#audit.createFor(account);
      const { noteHolders } = await import("../transport/bind/diagnosis.js");
      await noteHolders(config);
      become(account);
    }
    this.#logging.open();
    this.#audit.open();
    for (const option of MASTER_FOLDERS) requireWritable(config, option);
    return { writePidfile: pidfile.write, userKeys };
  }

  /** One that is asked for during the start waits for it, since the files may have changed after they were read. */
  async #reload(caller: Actor) {
    this.#logging.reopen();
    await this.#changed.until(() => this.#reloader !== undefined || this.#stopping);
    if (!this.#reloader || this.#stopping) throw new BrineError("MASTER_STOPPING", "the master is stopping");
    const outcome = await this.#reloader.reload().catch((error) => {
      this.#audit.record({ event: "reload", ...caller, ok: false });
      throw error;
    });
    this.#audit.record({ event: "reload", ...caller, ok: true, applied: outcome.applied });
    return { ...outcome, withheld_keys: this.#master?.accessKeys.withheld() };
  }

  #addStatus(): void {
    const control = this.#control;
    const read = () => ({ ok: this.#phase === "ready", detail: this.#phase });
    this.#checks.add({ name: "phase", affects: "readiness", read });
    control.handle("readiness", () => this.#checks.readiness());
    control.addStatus("phase", () => this.#phase);
    control.addStatus("stopping", () => this.#stopping || undefined);
    control.addStatus("version", () => VERSION);
    control.addStatus("pid", () => process.pid);
    control.addStatus("uptime_seconds", () => Math.round(process.uptime()));
    control.addStatus("ports", () => this.#addresses());
    control.addStatus("live", () => this.#checks.liveness().ok);
    control.addStatus("ready", () => this.#checks.readiness().ok);
    control.addStatus("checks", () => this.#checks.readiness().checks);
  }

  #addresses(): Record<string, string> {
    const endpoints = Object.entries(endpointsOf(this.#config));
    return Object.fromEntries(endpoints.map(([name, { host, port }]) => [name, hostAndPort(host, port)]));
  }

  async #announceWhenReady(): Promise<void> {
    while (!this.#stopping && !this.#checks.readiness().ok) await sleep(READY_POLL_MS);
    if (this.#stopping) return;
    const ports = Object.entries(this.#addresses()).map(([name, address]) => `${name} ${address}`);
    this.#logging.announce(`Brine ${VERSION} is ready: ${ports.join(", ")}`);
    if (this.#systemd.isListening) await this.#master?.hostMinions.awaitReturn();
    if (!this.#stopping) await this.#systemd.notify("READY=1", "STATUS=Ready");
  }

  /** Runners finish first. Then readiness fails, before anything closes. A second call changes nothing. */
  async #stop(reason: string, exitCode: number): Promise<void> {
    if (this.#stopping) return;
    this.#stopping = true;
    this.#changed.notify();
    process.title = STOPPING_TITLE;
    const limitMs = stopLimitMs(this.#config);
    const { log } = this.#logging;
    log.info(`stopping after ${reason}`);
    this.#audit.record({ event: "stop", user: null, source: reason });
    if (this.#systemd.isListening) this.#master?.hostMinions.noteForNextStart();
    setTimeout(() => {
      this.#logging.fatal(
        new BrineError("STOP_OVERDUE", `the master did not stop within ${limitMs / 1000} s, and ends now`),
      );
      process.exit(1);
    }, limitMs);
    // A start that fails has undone itself, and reports its own error.
    const stopped = this.#starting?.then(
      (master) => master.stop(),
      () => {},
    );
    const extension = `EXTEND_TIMEOUT_USEC=${Math.ceil(limitMs + EXIT_MS) * 1000}`;
    await Promise.all([stopped, this.#systemd.notify("STOPPING=1", extension)]);
    this.#control.close();
    this.#audit.summarise();
    log.info("stopped");
    process.exit(exitCode);
  }
}
