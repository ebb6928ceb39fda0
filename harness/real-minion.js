import { existsSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { configText } from "./config-text.js";
import { newKeyPair } from "./key-pairs.js";
import { Program } from "./processes.js";
import { releaseNamed, saltProgram } from "./salt-releases.js";

const START_TIMEOUT_MS = 180_000;

/** With `zmq_monitor` on by default, these sign in again whenever their publish connection closes. */
export const WATCH_THEIR_LINK = ["3007.17", "3008.7"];

const QUICK_TIMERS = {
  acceptance_wait_time: 1,
  acceptance_wait_time_max: 1,
  rejected_retry: true,
  master_tries: -1,
  recon_default: 200,
  recon_max: 500,
  recon_randomize: false,
};

/** Nothing here may ask a resolver or a metadata service, or probe the hardware. */
const QUIET_START = {
  metadata_server_grains: false,
  enable_fqdns_grains: false,
  enable_gpu_grains: false,
  disable_grains: ["disks", "lvm", "mdadm", "zfs", "iscsi", "fibre_channel", "nvme"],
  grains_cache: true,
  mine_enabled: false,
};

/**
 * Once it has lost its master, such a minion looks each second for a connection to `publish_port`, 4505 by default,
 * and starts over if it finds none. The other releases are left to learn the port from the master.
 */
export function releaseQuirks(site, release, config) {
  const direct = config?.master_port === undefined;
  return direct && WATCH_THEIR_LINK.includes(releaseNamed(release)) ? { publish_port: site.ports.publish } : {};
}

/** Writes a minion's configuration and keys under the site, for `salt-minion` or `salt-call`. */
export async function prepareMinion(site, id, { config, grains, accept = true, keys, sourceAddress, folder } = {}) {
  const relativeDir = join("minions", folder ?? encodeURIComponent(id));
  const dir = site.path(relativeDir);
  const pkiDir = join(dir, "pki");
  const options = {
    id,
    master: "127.0.0.1",
    master_port: site.ports.request,
    source_address: sourceAddress,
    user: userInfo().username,
    root_dir: dir,
    pki_dir: pkiDir,
    cachedir: join(dir, "cache"),
    sock_dir: join(dir, "run"),
    log_level: "info",
    log_level_logfile: "quiet",
    grains,
    ...QUICK_TIMERS,
    ...QUIET_START,
    ...(config?.mine_functions && { mine_enabled: true }),
    ...config,
  };
  site.write(join(relativeDir, "minion"), configText(options));
  if (keys !== undefined || !existsSync(join(pkiDir, "minion.pem"))) {
    const { privateKey, publicKey } = keys ?? (await newKeyPair());
    site.write(join(relativeDir, "pki/minion.pem"), privateKey, { mode: 0o600 });
    site.write(join(relativeDir, "pki/minion.pub"), publicKey);
  }
  const publicKey = readFileSync(join(pkiDir, "minion.pub"), "utf8");
  if (accept) site.acceptKey(id, publicKey);
  return { id, dir, pkiDir, publicKey };
}

/** A running `salt-minion`. Its log, at level info, is its `output`. */
export class RealMinion extends Program {
  constructor(release, prepared, { env, wrapper = [] }) {
    const [command, ...args] = [...wrapper, saltProgram(release, "salt-minion")];
    const name = `salt-minion ${release} ${prepared.id}`;
    super(command, [...args, "-c", prepared.dir, "--disable-keepalive"], { name, env });
    Object.assign(this, prepared, { release });
  }

  /** Resolves once the minion has signed in, subscribed and fetched its pillar. */
  async ready() {
    await this.waitForOutput(/Minion is ready to receive requests/, { timeoutMs: START_TIMEOUT_MS });
  }
}
