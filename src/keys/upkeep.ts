import type { EventBus } from "../events/bus.js";
import type { Checks } from "../observability/checks.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import type { MinionRequest } from "../transport/request/request.js";
import type { Packable } from "../wire/codec.js";
import { takeDropFile } from "./drop-file.js";
import { KEY_STATES } from "./folders.js";
import type { MinionKeys } from "./minion-keys.js";

const DROP_FILE_INTERVAL_MS = 500;
/** salt-key asks for a rotation after every removal. A request this soon after one is left to Brine's own judgement. */
const AFTER_REMOVAL_MS = 15_000;

interface Parts extends Runtime {
  keys: MinionKeys;
}

interface Rotator {
  requestRotation(): void;
}

/** Follows what `salt-key` does to the key folders. */
export function maintainKeys(parts: Parts, secrets: Rotator): void {
  addKeyChecks(parts.checks, parts.keys);
  const run = () => catchUpOnKeys(parts, secrets);
  repeat(parts, { what: "look for changed keys", firstAfterMs: 0, pauseMs: DROP_FILE_INTERVAL_MS, run });
}

/** A folder that fails stops readiness. Single files that fail are a warning, until no accepted key is left. */
function addKeyChecks(checks: Checks, keys: MinionKeys): void {
  const { pkiDir } = keys.folders;
  const files = () => {
    const [count, [code]] = [keys.unreadable.size, keys.unreadable.values()];
    const detail = count > 0 ? `${count} key files in ${pkiDir} cannot be read (${code})` : "all can be read";
    return { ok: count === 0, detail };
  };
  checks.add({ name: "key_files", affects: "nothing", read: files });
  checks.add({
    name: "key_folders",
    affects: "readiness",
    read() {
      if (keys.fault) return { ok: false, detail: keys.fault.message };
      const count = keys.unreadable.size;
      return count > 0 && count >= keys.acceptedIds.size ? files() : { ok: true, detail: "in place" };
    },
  });
}

/** Acts on all that `salt-key` has done by now. It does not notify the master, so this also runs before each job. */
export function catchUpOnKeys({ config, keys }: Pick<Parts, "config" | "keys">, secrets: Rotator): void {
  keys.review();
  if (!takeDropFile(config)) return;
  const followsRemoval = config.salt.rotate_aes_key && performance.now() - keys.lastRemovalAt < AFTER_REMOVAL_MS;
  if (!followsRemoval) secrets.requestRotation();
}

/** Answers `revoke_auth`. */
export function revokeOwnKey(parts: Parts & { bus: Pick<EventBus, "fire"> }, { id, load }: MinionRequest): Packable {
  if (!parts.config.salt.allow_minion_key_revoke) {
    parts.refusals.refused("revoke", "a minion asked to revoke its key, but allow_minion_key_revoke is off", { id });
    return load.toMap();
  }
  parts.keys.remove(id, KEY_STATES, "minion");
  parts.keys.folders.flush();
  parts.bus.fire("salt/key", { result: true, act: "delete", id });
  return true;
}
