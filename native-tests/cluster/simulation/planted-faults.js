// Faults that the simulation must find. As a module hook, this file puts one into Brine's code as it is loaded.
import { CHECKS } from "./checks.js";

/** By name: the check that must fail, a file of dist/cluster, a piece of it, and what replaces that. */
export const PLANTED_FAULTS = {
  "short-lease": [CHECKS.leader, "membership/journal.js", "LEASE_SURELY_OVER_MS = 4200", "LEASE_SURELY_OVER_MS = 2000"],
  "forgets-deletions": [CHECKS.deleted, "replication/key-history.js", "this.#revoked.has(nameOf(", "false && (nameOf("],
  "forgets-own-keys": [CHECKS.deleted, "replication/key-history.js", "found?.accepted", "[]"],
  "trusts-empty-nats": [CHECKS.kept, "replication/key-mark.js", "!found && state.secret && hasKeys", "state.secret"],
  "misses-restarts": [CHECKS.jobs, "delivery/replica.js", '!== "barrier"', '!== "barrier" && entry.type !== "sign-in"'],
  "keeps-dead-links": [CHECKS.converge, "delivery/log.js", "!session.isPresent(owner)", "false"],
  "denies-in-flight": [CHECKS.didNotRun, "delivery/proposals.js", "this.#inFlight.has(proposal)", "false"],
  "retries-twice": [CHECKS.retry, "delivery/replica.js", "ids.has(id)", "false"],
  "waits-twice": [CHECKS.expiry, "delivery/port-writer.js", "Math.min(expiresAt, deadline)", "deadline"],
};

let planted;

export function initialize(name) {
  planted = PLANTED_FAULTS[name];
}

export async function load(url, context, nextLoad) {
  const [, file, piece, replacement] = planted;
  const loaded = await nextLoad(url, context);
  if (!url.endsWith(`/dist/cluster/${file}`)) return loaded;
  const parts = String(loaded.source).split(piece);
  if (parts.length !== 2) throw new Error(`${file} has "${piece}" ${parts.length - 1} times, not once`);
  return { ...loaded, source: parts.join(replacement) };
}
