// What the master can say about a minion that is silent. The master's side is master/features/why.ts.
import type { Config } from "../config/config.js";
import { askMaster } from "../control/client.js";
import { expandTarget, type Target } from "./target.js";

export interface Diagnosis {
  id: string;
  /** A fixed word for scripts, such as `key-pending`. */
  reason: string;
  /** For people. It does not name the minion, so that minions with the same trouble can be grouped. */
  detail: string;
  /** Nothing at the minion's address is subscribed, while others are: what Salt calls "Not connected". */
  offline?: boolean;
}

export function diagnoseIds(config: Config, ids: string[]): Promise<Diagnosis[]> {
  return askMaster(config, "why", { ids });
}

/** Also covers minions that would match if their keys were accepted. */
export async function diagnoseTarget(config: Config, target: Target): Promise<Diagnosis[]> {
  return askMaster(config, "why", { ...(await expandTarget(config, target)) });
}
