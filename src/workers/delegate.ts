import { installSaltCalls } from "../auth/salt-calls.js";
import type { BacklogParts } from "../events/backlog.js";
import { EventFeeds } from "../events/service-feeds.js";
import { Spool } from "../events/spool.js";
import { ExternalJobCache } from "../jobs/external-job-cache.js";
import type { Master } from "../master/context.js";
import { errorMessage } from "../util/errors.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { isSupported, type SaltOption, saltNeeds } from "./needs.js";
import { WorkerPool } from "./pool.js";
import type { Launch } from "./python-process.js";
import { Services, wantedServices } from "./services.js";

const PILLAR_FILES = "pillar that is more than plain YAML";
const DUTY_REVIEW_MS = 1000;
const QUEUE_SHARES = 10;
const MIN_QUEUED_PER_CALLER = 4;
/** A state of this name does not exist, so a highstate stops on it. With no entry it would pass, states short. */
const FAILED_TOPS = { base: ["master_tops failed, see the master log"] };

/** Hands the work that needs Python to the installed Salt. */
export async function installWorkers(master: Master): Promise<void> {
  const { config, salt, log, metrics, checks, handover } = master;
  const handed = saltNeeds(config).map(({ option }) => option);
  const found = salt ? { version: salt.version, python: salt.python, handed: [PILLAR_FILES, ...handed] } : "none";
  master.control.addStatus("salt", () => found);
  if (!isSupported(salt)) {
    installSaltCalls(master, undefined);
    return;
  }
  const launch = { config, salt, log };
  const { queue, timeout_seconds } = config.brine.workers;
  const queuedPerCaller = Math.max(MIN_QUEUED_PER_CALLER, queue / QUEUE_SHARES);
  const limits = { size: config.salt.worker_threads, queued: queue, queuedPerCaller, waitSeconds: timeout_seconds };
  const pool = new WorkerPool(launch, { name: "requests", ...limits }, metrics);
  checks.add({ name: "salt-workers", affects: "nothing", read: () => pool.check() });
  master.onStop(() => pool.stop());

  const maxBytes = config.brine.storage.service_backlog_bytes;
  const backlogs = () => ({ spool: new Spool(config.salt.cachedir, log), maxBytes, log, metrics });
  const services = await startServices(master, launch, backlogs());
  const jobCache = startJobCache(master, launch, handed, backlogs());
  installSaltCalls(master, pool);

  handover.pillar = async (id, load) => {
    await services?.firstUpdate("git_pillar");
    return pool
      .call({ name: "pillar", minion: id, load })
      .catch((error) => pack({ _errors: [`The pillar of '${id}' failed: ${errorMessage(error)}`] }));
  };
  if (handed.includes("fileserver_backend")) {
    handover.files = async (command, load) => {
      await services?.firstUpdate("fileserver");
      return pool.call({ name: "files", minion: Fields.parse(load)?.text("id"), load, fields: { command } });
    };
  }
  if (handed.includes("master_tops")) {
    handover.tops = (id, load) => pool.call({ name: "tops", minion: id, load }).catch(() => pack(FAILED_TOPS));
  }

  master.control.addStatus("salt_workers", () => ({
    ...pool.status(),
    job_cache: jobCache?.pool.status(),
    services: services?.status(),
  }));
}

async function startServices(master: Master, launch: Launch, parts: BacklogParts): Promise<Services | undefined> {
  const { config, duty } = master;
  if (wantedServices(config, true).length === 0) return undefined;
  const feeds = new EventFeeds(config, parts);
  const services = new Services(launch, feeds, master.metrics);
  master.onStop(async () => {
    await services.stop();
    feeds.stop();
  });
  await feeds.start();
  master.bus.on("event", (event, scope) => {
    if (duty.held && scope !== "handled") feeds.add(event);
  });

  let isStopping = false;
  let finishing: string[] = [];
  const follow = (): void => {
    if (isStopping) return;
    // No other member has the events that came while this one was on duty, so it finishes them.
    const left = duty.held || master.role.objection ? [] : feeds.withWork;
    if (left.length === 0 || finishing.length === 0) finishing = left;
    void services.run([...wantedServices(config, duty.held), ...finishing]);
  };
  follow();
  duty.onChange(follow);
  const review = setInterval(follow, DUTY_REVIEW_MS).unref();
  // A reaction may publish a job, for which the ports must still be open.
  master.beforeStop(() => {
    isStopping = true;
    clearInterval(review);
    return feeds.hold({ enginesOnly: true });
  });
  master.checks.add({ name: "salt-services", affects: "nothing", read: () => services.check() });
  return services;
}

function startJobCache(
  master: Master,
  launch: Launch,
  handed: SaltOption[],
  parts: BacklogParts,
): ExternalJobCache | undefined {
  if (!handed.includes("master_job_cache") && !handed.includes("ext_job_cache")) return undefined;
  // Under ext_job_cache, minions send their returns to the returner themselves.
  const copiesReturns = master.config.salt.job_cache && !handed.includes("ext_job_cache");
  const jobCache = new ExternalJobCache(launch, parts, { copiesReturns });
  master.handover.jobCache = jobCache;
  master.checks.add({ name: "salt-job-cache", affects: "nothing", read: () => jobCache.check() });
  master.onStop(() => jobCache.stop());
  return jobCache;
}
