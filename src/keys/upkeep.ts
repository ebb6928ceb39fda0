import type { EventBus } from "../events/bus.js";
import type { Runtime } from "../observability/runtime.js";
import { repeat } from "../observability/runtime.js";
import type { MinionRequest } from "../transport/request/request.js";
import type { Packable } from "../wire/codec.js";
import { takeDropFile } from "./drop-file.js";
import { addKeyChecks } from "./health.js";
import type { MinionKeys } from "./minion-keys.js";

const DROP_FILE_INTERVAL_MS = 500;
/** salt-key asks for a rotation within this of every removal, even that of a key which was never used. */
const ECHO_MS = 15_000;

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

/** Acts on all that `salt-key` has done by now. It tells nobody, so this also comes before each job. */
export function catchUpOnKeys({ config, keys }: Parts, secrets: Rotator): void {
  keys.review();
  if (!takeDropFile(config)) return;
  const isEcho = config.salt.rotate_aes_key && performance.now() - keys.lastRemovalAt < ECHO_MS;
  if (!isEcho) secrets.requestRotation();
}

/** Answers `revoke_auth`. */
export function revokeOwnKey(parts: Parts & { bus: Pick<EventBus, "fire"> }, { id, load }: MinionRequest): Packable {
  if (!parts.config.salt.allow_minion_key_revoke) {
    parts.refusals.refused("revoke", "a minion asked to revoke its key, but allow_minion_key_revoke is off", { id });
    return load.toMap();
  }
  parts.keys.delete(id);
  parts.bus.fire("salt/key", { result: true, act: "delete", id });
  return true;
}
