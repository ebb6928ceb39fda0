import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { issueUserKeys, type UserKeys } from "../auth/access-keys.js";
import type { Config } from "../config/config.js";
import { controlSocketPath } from "../control/client.js";
import { Control } from "../control/server.js";
import { Checks } from "../observability/checks.js";
import { Logging } from "../observability/logging.js";
import { Metrics } from "../observability/metrics.js";
import { SystemdNotifier } from "../observability/systemd.js";
import { STOPPING_TITLE } from "../os/processes.js";
import { bindOrExplain } from "../transport/bind/bind.js";
import { endpointsOf, requireUsablePort } from "../transport/bind/endpoints.js";
import { STOP_LIMIT_MS } from "../transport/bind/retry.js";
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

const READY_POLL_MS = 50;
const HEAP_GROWTH_PERCENT = 30;
/** Salt's code for "the ports are not available", which init scripts know. */
const EXIT_OCCUPIED = 4;

/** A master as a process: its user, lock, log, pidfile, signals, health port and exit code. */
export class Daemon {
  readonly #logging: Logging;
  readonly #systemd: SystemdNotifier;
  readonly #checks = new Checks();
  readonly #control = new Control();
  #starting: Promise<Master> | undefined;
  #master: Master | undefined;
  #stopping = false;
  readonly #config: Config;

  constructor(config: Config) {
    this.#config = config;
    this.#logging = new Logging(config);
    this.#systemd = new SystemdNotifier(this.#logging.log);
  }

  /** Starts the master. From here on the process ends by a signal or a fault, and reports either itself. */
  async run(): Promise<void> {
    // On a host with much memory V8 lets garbage grow to three times the live heap, which is much with a large fleet.
    setFlagsFromString(`--heap-growing-percent=${HEAP_GROWTH_PERCENT}`);
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => void this.#stop(signal, 0));
    process.on("SIGHUP", () => this.#logging.reopen());
    process.on("SIGUSR1", () => {}); // Node would open its debugger, to every local user.
    process.on("uncaughtException", (error) => {
      // Nothing that was half done can be trusted, so there is no orderly stop.
      this.#logging.fatal(error);
      process.exit(1);
    });
    this.#addStatus();
    try {
      await this.#start();
    } catch (error) {
      this.#logging.fatal(error);
      await this.#stop("a failed start", error instanceof BrineError && OCCUPIED.has(error.code) ? EXIT_OCCUPIED : 1);
    }
  }

  get #phase(): string {
    if (this.#stopping && this.#master?.phase !== "stopped") return "draining";
    return this.#master?.phase ?? "starting";
  }

  async #start(): Promise<void> {
    const config = this.#config;
    const { log } = this.#logging;
    const endpoints = endpointsOf(config);
    for (const endpoint of Object.values(endpoints)) requireUsablePort(endpoint);
    const { writePidfile, userKeys } = await this.#prepareAndDropRoot();
    await this.#control.listen(controlSocketPath(config), log).catch((cause: unknown) => {
      throw unusablePath(config, "sock_dir", cause);
    });

    const metrics = new Metrics();
    this.#starting = startMaster({ config, log, checks: this.#checks, metrics, control: this.#control, userKeys });
    const master = await this.#starting;
    if (this.#stopping) return;
    this.#master = master;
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
    const pidfile = openPidfile(config);
    process.on("exit", pidfile.remove);
    requireWritable(config, "cachedir");
    const userKeys = issueUserKeys(config, this.#logging.log);
    if (account) {
      this.#logging.createFor(account);
      const { noteHolders } = await import("../transport/bind/diagnosis.js");
      await noteHolders(config);
      become(account);
    }
    this.#logging.open();
    for (const option of MASTER_FOLDERS) requireWritable(config, option);
    return { writePidfile: pidfile.write, userKeys };
  }

  #addStatus(): void {
    const control = this.#control;
    const read = () => ({ ok: this.#phase === "ready", detail: this.#phase });
    this.#checks.add({ name: "phase", affects: "readiness", read });
    control.handle("readiness", () => this.#checks.readiness());
    control.addStatus("phase", () => this.#phase);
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
    await this.#systemd.notify("READY=1", "STATUS=Ready");
  }

  /** Readiness fails before anything closes. A second call changes nothing. */
  async #stop(reason: string, exitCode: number): Promise<void> {
    if (this.#stopping) return;
    this.#stopping = true;
    process.title = STOPPING_TITLE;
    const { log } = this.#logging;
    log.info(`stopping after ${reason}`);
    setTimeout(() => {
      this.#logging.fatal(
        new BrineError("STOP_OVERDUE", `the master did not stop within ${STOP_LIMIT_MS / 1000} s, and ends now`),
      );
      process.exit(1);
    }, STOP_LIMIT_MS);
    // A start that fails has undone itself, and reports its own error.
    const stopped = this.#starting?.then(
      (master) => master.stop(),
      () => {},
    );
    await Promise.all([stopped, this.#systemd.notify("STOPPING=1")]);
    this.#control.close();
    log.info("stopped");
    process.exit(exitCode);
  }
}
