import { chmodSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { attempting, type Logger } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";

const OTHERS = 0o007;

/** Arguments and returns can hold secrets. Where other users may publish, they need to read them, as under Salt. */
export function usersShareJobCache(config: Config): boolean {
  return config.salt.publisher_acl.size > 0 || config.raw.has("external_auth");
}

/**
 * Salt's runners store their results, such as a minion's pillar, with the umask, so only the folder can keep them from
 * other users. It is opened again if the site comes to share the cache, but only if Brine closed it.
 */
export function guardJobCache(config: Config, log: Logger): void {
  const folder = join(config.salt.cachedir, "jobs");
  const setMode = () => {
    const removedBits = new StateFile<number>(config.salt.cachedir, "jobs-closed");
    mkdirSync(folder, { recursive: true });
    const mode = statSync(folder).mode & 0o7777;
    if (usersShareJobCache(config)) {
      const bits = removedBits.read();
      if (typeof bits !== "number") return;
      chmodSync(folder, mode | (bits & OTHERS));
      removedBits.remove();
    } else if (mode & OTHERS) {
      chmodSync(folder, mode & ~OTHERS);
      removedBits.write(mode & OTHERS);
    }
  };
  attempting(log, "cannot set who may read the job cache", "warn")(setMode, { path: folder });
}
