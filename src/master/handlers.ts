import { SaltCalls } from "../auth/salt-calls.js";
import { SignInService } from "../auth/sign-in.js";
import { addControlCommands } from "../control/commands.js";
import { addFleetCommands } from "../control/fleet.js";
import type { Control } from "../control/server.js";
import { receiveEvents } from "../events/commands.js";
import { startServices } from "../events/start-services.js";
import { fileCommands } from "../files/commands.js";
import { firePresenceEvents } from "../fleet/presence-events.js";
import { recordPresence } from "../fleet/presence-records.js";
import { maintainFleet } from "../fleet/upkeep.js";
import { answerBatchState } from "../jobs/batches/command.js";
import { startBatches } from "../jobs/batches/launch.js";
import { maintainJobCache } from "../jobs/cache-upkeep.js";
import { answerDelivery } from "../jobs/delivery/commands.js";
import { reportDeliveryHealth } from "../jobs/delivery/health.js";
import type { ExternalJobCache } from "../jobs/external-job-cache.js";
import { startExternalJobCache } from "../jobs/external-job-cache.js";
import { jobCounters, pingOnRotation } from "../jobs/launch.js";
import { peerCommands } from "../jobs/peer-commands.js";
import { publish } from "../jobs/publish.js";
import { Returns } from "../jobs/returns.js";
import { RunnerAudit } from "../jobs/runner-audit.js";
import { Syndics } from "../jobs/syndics.js";
import { auditKeyChanges } from "../keys/audit.js";
import { retireNamedCopies } from "../keys/replace-master-key.js";
import { maintainKeys, revokeOwnKey } from "../keys/upkeep.js";
import { mineCommands } from "../mine/commands.js";
import { registerResources } from "../minion-data/register-resources.js";
import { maintainMinionData } from "../minion-data/upkeep.js";
import { PillarService } from "../pillar/service.js";
import type { Handlers } from "../requests/commands.js";
import { echo } from "../requests/probe.js";
import { startRoots } from "../roots/start.js";
import { reportPublishHealth } from "../transport/publish/health.js";
import type { SaltDelegate } from "../workers/delegate.js";
import { delegateTo, describeSalt, startWorkerPool } from "../workers/delegate.js";
import { GitFetches } from "../workers/git-fetches.js";
import { isSupported } from "../workers/needs.js";
import type { Core } from "./core.js";

interface Lifecycle {
  hasStarted(): boolean;
  connectionsAccepted(): number;
  beforeStop(prepare: () => Promise<void>): void;
}

/** Starts the background work of each concept, and gives each command of requests/commands.ts its handler. */
export async function startHandlers(core: Core & Lifecycle, control: Control): Promise<Handlers> {
  auditKeyChanges({ ...core, runnerAudit: new RunnerAudit(core) });
  const parts = { ...core, ...(await startSalt(core)) };
  parts.runners.start(parts.externalJobCache);
  const signIn = new SignInService(parts);
  const saltCalls = new SaltCalls(parts, parts.delegate.pool);
  const returns = new Returns(parts);
  const syndics = new Syndics({ ...parts, returns });
  const jobs = { ...parts, saltCalls, syndics, batches: startBatches(parts) };
  const roots = startRoots(parts);
  const pillar = new PillarService(parts, roots.access);

  jobCounters(parts.metrics);
  parts.role.watchDrift(roots.access);
  maintainMinionData(parts);
  maintainJobCache(parts);
  maintainFleet(parts);
  maintainKeys(parts, parts.secrets);
  retireNamedCopies(parts);
  reportPublishHealth(parts);
  reportDeliveryHealth(parts);
  parts.deliveries.start();
  if (parts.config.salt.ping_on_rotate) pingOnRotation(parts);
  if (parts.config.salt.presence_events) firePresenceEvents(parts);
  if (parts.config.salt.presence_id_tracking) recordPresence(parts);
  addControlCommands(control, { ...parts, forgetRoot: roots.forget });
  addFleetCommands(control, parts);

  return {
    clear: {
      _auth: (request) => signIn.receive(request),
      ping: echo,
      publish: (request) => publish(jobs, request),
      brine_batch: (request) => publish(jobs, request),
      brine_publish: (request) => publish(jobs, request),
      brine_batch_state: (request) => answerBatchState(jobs, request),
      brine_delivery: (request) => answerDelivery(jobs, request),
      mk_token: (request) => saltCalls.makeToken(request),
      get_token: (request) => saltCalls.readToken(request),
      runner: (request) => saltCalls.run("runner", request),
      wheel: (request) => saltCalls.run("wheel", request),
    },
    encrypted: {
      _return: (request) => returns.receive(request),
      _syndic_return: (request) => syndics.receiveReturns(request),
      minion_runner: (request) => saltCalls.runForMinion(request),
      _minion_event: (request) => receiveEvents(jobs, request),
      revoke_auth: (request) => revokeOwnKey(parts, request),
      _pillar: (request) => pillar.answer(request),
      _register_resources: (request) => registerResources(parts, request),
      ...peerCommands(parts),
      ...mineCommands(parts),
      ...fileCommands(parts, roots.access),
    },
  };
}

/** The Python processes, where the host has a Salt to run them. */
async function startSalt(
  core: Core & Lifecycle,
): Promise<{ delegate: SaltDelegate; externalJobCache: ExternalJobCache | undefined }> {
  const { config, salt } = core;
  core.addStatus("salt", () => describeSalt(config, salt));
  if (!isSupported(salt)) return { delegate: {}, externalJobCache: undefined };
  const parts = { ...core, gitFetches: new GitFetches(core) };
  const pool = startWorkerPool(parts, salt);
  const services = await startServices(parts, salt);
  const externalJobCache = startExternalJobCache(core, salt);
  core.addStatus("salt_workers", () => ({
    ...pool.status(),
    job_cache: externalJobCache?.pool.status(),
    services: services.status(),
  }));
  return { delegate: delegateTo(pool, config, services), externalJobCache };
}
