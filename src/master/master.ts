import type { AccessKeys, UserKeys } from "../auth/access-keys.js";
import type { LiveConfig } from "../config/live-config.js";
import { addDrainCommands } from "../control/commands.js";
import type { Control } from "../control/server.js";
import { countMinions } from "../fleet/health.js";
import { HostMinions } from "../fleet/host-minions.js";
import { watchProcess } from "../observability/process-figures.js";
import { Refusals } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { Dispatcher } from "../requests/dispatch.js";
import { probeRequestPort } from "../requests/probe.js";
import { bindOrExplain } from "../transport/bind/bind.js";
import { endpointsOf } from "../transport/bind/endpoints.js";
import { RequestListener } from "../transport/request/listener.js";
import { bareHost } from "../util/hosts.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { untestedRelease } from "../workers/installed-salt.js";
import { type Core, createCore } from "./core.js";
import { startHandlers } from "./handlers.js";

const FINISH_REQUESTS_MS = 10_000;
const FLUSH_EVENTS_MS = 2000;

/** What the process gives the master. */
interface Surroundings extends Pick<Runtime, "log" | "audit" | "checks" | "metrics"> {
  live: LiveConfig;
  salt: SaltInstall | undefined;
  control: Control;
  userKeys: UserKeys;
}

/** Reads the keys, binds both ports and serves. If it rejects, nothing is left running. */
export async function startMaster({ live, salt, control, userKeys, ...observers }: Surroundings): Promise<Master> {
  const { log, metrics } = observers;
  const untested = untestedRelease(salt);
  if (untested) control.addStatus("salt_untested", () => untested);

  const stops: (() => unknown)[] = [];
  const runtime: Runtime = {
    ...observers,
    ...live.reloads,
    config: live.config,
    refusals: new Refusals(log, metrics, observers.audit),
    addStatus: (section, read) => control.addStatus(section, read),
    onStop: (stop) => stops.unshift(stop),
  };
  const master = new Master(await createCore(runtime, salt, userKeys), stops);
  try {
    await master.start(control);
  } catch (error) {
    await master.stop();
    throw error;
  }
  return master;
}

/** The order in which a master starts, drains and stops. core.ts builds its parts, and handlers.ts connects them. */
export class Master {
  phase: "starting" | "ready" | "draining" | "stopped" = "starting";
  readonly hostMinions: HostMinions;
  readonly #core: Core;
  readonly #stops: (() => unknown)[];
  readonly #preparations: (() => Promise<void>)[] = [];
  #listener: RequestListener | undefined;
  #stopping: Promise<void> | undefined;

  constructor(core: Core, stops: (() => unknown)[]) {
    this.#core = core;
    this.#stops = stops;
    this.hostMinions = new HostMinions(core);
  }

  async start(control: Control): Promise<void> {
    const { config, log, checks, metrics, publisher } = this.#core;
    // The publish daemon boots while the rest is set up.
    const publishing = bindOrExplain({ ...endpointsOf(config).publish, log }, () => publisher.start());
    for (const outcome of await Promise.allSettled([this.#serve(control), publishing])) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
    this.phase = "ready";

    watchProcess(this.#core);
    countMinions(this.#core);
    probeRequestPort(this.#core);
    checks.exportTo(metrics);
    addDrainCommands(control, this, this.#core);
  }

  get accessKeys(): AccessKeys {
    return this.#core.accessKeys;
  }

  /** Fails readiness and goes on serving, until `resume`. */
  drain(force: boolean): Promise<void> {
    return this.#core.role.drain(force, () => {
      if (this.phase === "ready") this.phase = "draining";
    });
  }

  resume(): void {
    if (this.phase === "draining" && !this.#stopping) this.phase = "ready";
    this.#core.role.resume();
  }

  stop(): Promise<void> {
    // Runners need their minions, which a balancer would take away from a master that is not ready.
    if (!this.#stopping && this.#core.runners.isIdle) this.phase = "draining";
    this.#stopping ??= this.#stopInOrder();
    return this.#stopping;
  }

  async #serve(control: Control): Promise<void> {
    const core = this.#core;
    await core.eventSockets.listen();
    const handlers = await startHandlers(
      {
        ...core,
        hasStarted: () => this.phase !== "starting",
        connectionsAccepted: () => this.#listener?.accepted ?? 0,
        beforeStop: (prepare) => this.#preparations.push(prepare),
      },
      control,
    );
    const listener = new RequestListener(core, new Dispatcher(core, handlers));
    this.#listener = listener;
    await core.role.start(listener);
    const { request } = endpointsOf(core.config);
    await bindOrExplain({ ...request, log: core.log }, () => listener.listen(bareHost(request.host)));
    await listener.listenLocally();
  }

  async #stopInOrder(): Promise<void> {
    const { role, publisher, eventSockets, keys, known, log, runners } = this.#core;
    await runners.awaitRunning();
    for (const prepare of this.#preparations) await prepare();
    await runners.finish();
    this.phase = "draining";
    await role.leave();
    await this.#listener?.stop(AbortSignal.timeout(FINISH_REQUESTS_MS));
    await publisher.stop();
    for (const stop of this.#stops) {
      try {
        await stop();
      } catch (error) {
        log.error({ err: error }, "a part of the master did not stop cleanly");
      }
    }
    await role.close();
    await eventSockets.stop(AbortSignal.timeout(FLUSH_EVENTS_MS));
    keys.stop();
    known.close();
    this.phase = "stopped";
  }
}
