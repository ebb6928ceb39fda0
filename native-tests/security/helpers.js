import { readdirSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { Raw } from "../../dist/wire/codec.js";
import { eventually } from "../../harness/eventually.js";
import { NONCE } from "../../harness/raw-peer.js";

export { peakMemoryBytes } from "../../harness/process-tree.js";
export * from "../../harness/raw-peer.js";

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const BAD_LOAD = "bad load";

export const nested = (depth) => new Raw(Buffer.concat([Buffer.alloc(depth, 0x91), Buffer.of(1)]));
export const masterUsersKey = (site) => readFileSync(join(site.cacheDir, `.${userInfo().username}_key`), "utf8");

/** Sends an encrypted request once, with no new sign-in after a refusal. `outer` changes the envelope. */
export function sendOnce(minion, load, outer = {}) {
  return minion.send({ ...minion.session.envelope(load, NONCE), ...outer });
}

/** The events that `action` causes. The bus keeps order, so a mark on each side shows when all have arrived. */
export async function eventsOf(site, bus, action) {
  const mark = async () => {
    const tag = `mark/${Math.random()}`;
    await site.fireEvent(tag, {});
    return bus.events.indexOf(await bus.waitFor(tag));
  };
  const start = await mark();
  await action();
  return bus.events.slice(start + 1, await mark());
}

/** Publishes until a job comes back, since nothing tells when a subscription is live. The next one must not be lost. */
export async function answersJobs(site, minion) {
  const jids = [];
  const hasAnswered = async () => {
    if (jids.some((jid) => minion.returned.includes(jid))) return true;
    jids.push((await site.publish({ tgt: minion.id })).jid);
    return false;
  };
  await eventually(hasAnswered, { what: `${minion.id} to answer a job`, intervalMs: 500 });
  const { jid } = await site.publish({ tgt: minion.id });
  return eventually(() => minion.returned.includes(jid), { what: `${minion.id} to answer the next job` });
}

export function filesUnder(folder) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
}

/** Options for `startBrine`, under which a master that hoards or spins is ended. */
export const CAPPED = { wrapper: ["prlimit", "--cpu=60"], nodeArgs: ["--max-old-space-size=128"] };
