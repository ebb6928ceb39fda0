// What the master can say about a minion that is silent. The master's side is control/why.ts.

import type { Config } from "../config/config.js";
import { askMaster } from "../control/client.js";
import type { Diagnosis } from "../control/why.js";
import { expandTarget, type Target } from "./target.js";

export function diagnoseIds(config: Config, ids: string[]): Promise<Diagnosis[]> {
  return askMaster(config, "why", { ids });
}

/** Also covers minions that would match if their keys were accepted. */
export async function diagnoseTarget(config: Config, target: Target): Promise<Diagnosis[]> {
  return askMaster(config, "why", { ...(await expandTarget(config, target)) });
}
