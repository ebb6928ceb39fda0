import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { launchJob } from "../jobs/launch.js";
import type { Master } from "../master/context.js";
import { throttled } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";
import { takeDropFile } from "./drop-file.js";
import { isKeyFileName } from "./folders.js";
import { addKeyChecks } from "./health.js";

/** Stock `salt-run`, salt-api and the workers expect these in the cache. */
const SALT_FOLDERS = ["jobs", "proc", "tokens", "queues", "syndics", "minions"];
const CHORE_INTERVAL_MS = 500;
/** salt-key asks for a rotation within this of every removal, even that of a key which was never used. */
const ECHO_MS = 15_000;

function subscriberRecord(cachedir: string): StateFile<number> {
  return new StateFile(cachedir, "subscribers");
}

/** How many subscribers there were before this start. After a stock master, any accepted minion may be one. */
export function awaitedSubscribers({ config, keys }: Master): number {
  const recorded = subscriberRecord(config.salt.cachedir).read();
  return typeof recorded === "number" ? recorded : keys.acceptedIds.size;
}

/** The small standing duties of a master. */
export function installUpkeep(master: Master): void {
  const { config, keys, presence, role, secrets, data } = master;
  const warn = throttled(master.log);
  const guarded = (chore: () => void) => (): void => {
    try {
      chore();
    } catch (error) {
      warn(chore.name, { err: error, chore: chore.name }, "a routine task failed");
    }
  };
  const every = (ms: number, chore: () => void): void => {
    const timer = setInterval(guarded(chore), ms);
    master.onStop(() => clearInterval(timer));
  };
  for (const name of SALT_FOLDERS) mkdirSync(join(config.salt.cachedir, name), { recursive: true });

  keys.on("revoked", ({ id }) => presence.forget(id));
  keys.on("removed", (id) => {
    if (!config.salt.preserve_minion_cache) data.forget(id);
  });
  addKeyChecks(master.checks, keys);

  function checkDropFile(): void {
    catchUpOnKeys(master);
  }
  guarded(checkDropFile)();
  every(CHORE_INTERVAL_MS, checkDropFile);
  master.control.handle("sync-keys", ({ ids, rotate }) => {
    const changed = Array.isArray(ids) ? ids.map(String).filter(isKeyFileName) : [];
    keys.confirm(changed);
    if (rotate === true && !config.salt.rotate_aes_key) secrets.requestRotation();
    return role.keysInForce(changed);
  });

  const record = subscriberRecord(config.salt.cachedir);
  let recorded: number | undefined;
  function recordSubscribers(): void {
    if (recorded === role.expectedSubscribers) return;
    record.write(role.expectedSubscribers);
    recorded = role.expectedSubscribers;
  }
  every(CHORE_INTERVAL_MS, recordSubscribers);
  master.onStop(guarded(recordSubscribers));

  if (config.salt.presence_events) every(Math.max(1, config.salt.loop_interval) * 1000, presenceReporter(master));
}

/** Acts on all that `salt-key` has done by now. It tells nobody, so this comes before each job. */
export function catchUpOnKeys({ config, keys, secrets }: Master): void {
  keys.review();
  if (!takeDropFile(config)) return;
  const isEcho = config.salt.rotate_aes_key && performance.now() - keys.lastRemovalAt < ECHO_MS;
  if (!isEcho) secrets.requestRotation();
}

function presenceReporter({ presence, bus, duty }: Master): () => void {
  let before = new Set<string>();
  return function reportPresence() {
    const present = new Set(presence.connectedIds());
    const change = {
      new: [...present].filter((id) => !before.has(id)),
      lost: [...before].filter((id) => !present.has(id)),
    };
    before = present;
    if (!duty.held) return;
    if (change.new.length + change.lost.length > 0) bus.fire("salt/presence/change", change);
    bus.fire("salt/presence/present", { present: [...present] });
  };
}

export function announceRotation(master: Master): void {
  master.bus.fire("key", { rotate_aes_key: true });
  const minions = [...master.keys.acceptedIds];
  if (!master.config.salt.ping_on_rotate || minions.length === 0) return;
  const user = master.accessKeys.masterUser;
  launchJob(master, { fun: "test.ping", arg: [], tgt: "*", tgtType: "glob", user, minions }).catch((error) =>
    master.log.warn({ err: error }, "could not ping the minions after the rotation"),
  );
}
