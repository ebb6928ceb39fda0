import type { Config } from "../config/config.js";
import type { Runtime } from "../observability/runtime.js";
import { errorMessage } from "../util/errors.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { SaltInstall } from "./find-salt.js";
import { needsSalt, saltNeeds } from "./needs.js";
import { WorkerPool } from "./pool.js";
import type { Launch } from "./python-process.js";
import type { Services } from "./services.js";

const QUEUE_SHARES = 10;
const MIN_QUEUED_PER_CALLER = 4;
/** A state of this name does not exist, so a highstate stops on it. With no entry it would pass, states short. */
const FAILED_TOPS = { base: ["master_tops failed, see the master log"] };

/** Work that goes to the installed Salt. Loads and results are msgpack. */
export interface SaltDelegate {
  readonly pool?: WorkerPool;
  /** Never rejects: a failure is a pillar with `_errors`. */
  pillar?(id: string, load: Buffer): Promise<Buffer>;
  /** Only where the site has file back ends other than roots. */
  files?(cmd: string, load: Buffer): Promise<Buffer>;
  tops?(id: string, load: Buffer): Promise<Buffer>;
}

export function startWorkerPool(
  parts: Runtime & Required<Pick<Launch, "runners" | "gitFetches">>,
  salt: SaltInstall,
): WorkerPool {
  const { config, log, metrics, checks, onStop, runners, gitFetches } = parts;
  const { queue, timeout_seconds } = config.brine.workers;
  const queuedPerCaller = Math.max(MIN_QUEUED_PER_CALLER, queue / QUEUE_SHARES);
  const limits = { size: config.salt.worker_threads, queued: queue, queuedPerCaller, waitSeconds: timeout_seconds };
  const pool = new WorkerPool({ config, salt, log, runners, gitFetches }, { name: "requests", ...limits }, metrics);
  checks.add({ name: "salt-workers", affects: "nothing", read: () => pool.check() });
  onStop(() => pool.stop());
  parts.onReload(() => () => pool.renew());
  return pool;
}

export function delegateTo(pool: WorkerPool, config: Config, services: Services | undefined): SaltDelegate {
  const delegate: SaltDelegate = { pool };
  delegate.pillar = async (id, load) => {
    await services?.firstUpdate("git_pillar");
    return pool
      .call({ name: "pillar", minion: id, load })
      .catch((error) => pack({ _errors: [`The pillar of '${id}' failed: ${errorMessage(error)}`] }));
  };
  if (needsSalt(config, "fileserver_backend")) {
    delegate.files = async (command, load) => {
      await services?.firstUpdate("fileserver");
      return pool.call({ name: "files", minion: Fields.parse(load)?.text("id"), load, fields: { command } });
    };
  }
  if (needsSalt(config, "master_tops")) {
    delegate.tops = (id, load) => pool.call({ name: "tops", minion: id, load }).catch(() => pack(FAILED_TOPS));
  }
  return delegate;
}

/** For `brine-master status`. */
export function describeSalt(config: Config, salt: SaltInstall | undefined): unknown {
  const handed = ["pillar that is more than plain YAML", ...saltNeeds(config).map(({ option }) => option)];
  return salt ? { version: salt.version, python: salt.python, handed } : "none";
}
