import type { Config } from "../config/config.js";
import { RootHistory } from "../files/disk/history.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { RootAccess } from "./access.js";
import { loadHistory } from "./stored-history.js";
import { ROOT_REMEDY } from "./watch.js";

/** For `brine-master check`: tries every file of every root, and changes nothing. */
export async function checkRoots(config: Config): Promise<string> {
  const access = new RootAccess(config, undefined, new RootHistory());
  loadHistory(config.salt.cachedir, access.history, access.roots);
  const outcomes = await Promise.allSettled(access.roots.map((root) => access.run("tryAll", root)));
  access.stop();
  const faults = access.roots.flatMap(({ option }, index) => {
    const outcome = outcomes[index];
    return outcome?.status === "rejected" ? `${option}: ${errorMessage(outcome.reason)}` : [];
  });
  if (faults.length > 0) throw new BrineError("ROOT_UNREADABLE", faults.join("; "), { remedy: ROOT_REMEDY });
  const existing = outcomes.filter((outcome) => outcome.status === "fulfilled" && outcome.value).length;
  return `${existing} can be read, and ${outcomes.length - existing} have never existed`;
}
