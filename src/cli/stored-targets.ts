// What the master has stored about minions, read from disk as Salt's programs do, so that it need not be running.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { expandTarget, type Target } from "../client/target.js";
import type { Config } from "../config/config.js";
import { openKeyFolders } from "../keys/folder-identity.js";
import { MinionDataCache } from "../minion-data/cache.js";
import { compareText } from "../python-compat/text.js";
import { Targets } from "../targeting/targets.js";
import { saltDialect } from "../workers/dialect.js";
import { findSalt } from "../workers/find-salt.js";
import { warn } from "./exit.js";

export function openStoredData(config: Config): MinionDataCache {
  const log = pino({ level: "warn" }, { write: (record) => warn(JSON.parse(record).msg) });
  const layout = saltDialect(config, findSalt(config)).cacheLayout;
  const hasKey = (id: string) => existsSync(join(config.salt.pki_dir, "minions", id));
  return new MinionDataCache({ cachedir: config.salt.cachedir, layout, log, hasKey });
}

export async function matchStored(config: Config, target: Target): Promise<string[]> {
  const { tgt, tgtType, delimiter } = await expandTarget(config, target);
  const accepted = new Set(openKeyFolders(config.salt).list("accepted").sort(compareText));
  const targets = new Targets({ config, accepted: () => accepted, data: openStoredData(config) });
  const { minions, refusal } = targets.resolve(tgt, tgtType, { delimiter });
  if (refusal) throw refusal;
  return minions;
}
