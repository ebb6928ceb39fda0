// Moves and removes key files, and tells the master and the event bus, as salt-key does.
import { connect } from "node:net";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import type { Config } from "../../config/config.js";
import { BrineError, errorCode, errorMessage } from "../../errors.js";
import { busEvent, encodeFrame, PULL_SOCKET } from "../../events/frames.js";
import { askMaster } from "../../health/control-client.js";
import { writeDropFile } from "../../keys/drop-file.js";
import { KeyFolders, type KeyState } from "../../keys/folders.js";
import { parsePublicKey } from "../../keys/pem.js";
import { findSalt } from "../../workers/find-salt.js";
import { warn } from "../exit.js";
import type { KeyList } from "./listing.js";

/** A cluster takes a while over thousands of keys. */
const SYNC_TIMEOUT_MS = 90_000;
const FIRE_TIMEOUT_MS = 10_000;
const EXCLUSIVE_STATES: KeyState[] = ["pending", "accepted", "rejected"];

export type KeyAction = "accept" | "reject" | "delete";
export const DONE = { accept: "accepted", reject: "rejected", delete: "deleted" } as const;

interface Change {
  id: string;
  pem: string;
}

function changeKey(folders: KeyFolders, action: KeyAction, from: KeyState, id: string): Change | undefined {
  const pem = folders.read(from, id);
  if (pem === undefined) {
    warn(`the ${from} key of ${id} is no longer there`);
    return undefined;
  }
  if (action === "delete") {
    folders.remove(from, id);
    return { id, pem };
  }
  if (action === "accept" && !parsePublicKey(pem)) {
    warn(`the key of ${id} is not a usable public key, and was not accepted`);
    return undefined;
  }
  folders.move(from, DONE[action], id);
  for (const state of EXCLUSIVE_STATES) if (state !== DONE[action]) folders.remove(state, id);
  return { id, pem };
}

/** Reactors match on `act`, which Salt 3008 spells differently, so the installed Salt's spelling is used. */
async function announce(config: Config, action: KeyAction, changes: Change[]): Promise<void> {
  const is3008 = action !== "delete" && (findSalt(config)?.major ?? 3008) >= 3008;
  const _stamp = new Date().toISOString().replace("Z", "000");
  const frames = changes.map(({ id, pem }) => {
    const data = { result: true, act: is3008 ? DONE[action] : action, id, pub: is3008 ? pem : undefined, _stamp };
    return encodeFrame(busEvent("salt/key", data), "length");
  });
  const socket = connect({
    path: join(config.salt.sock_dir, PULL_SOCKET),
    signal: AbortSignal.timeout(FIRE_TIMEOUT_MS),
  });
  try {
    await finished(socket.end(Buffer.concat(frames)), { readable: false });
  } catch (error) {
    const isMasterDown = errorCode(error) === "ENOENT" || errorCode(error) === "ECONNREFUSED";
    if (!isMasterDown) warn(`the keys are changed, but no salt/key event was fired: ${errorMessage(error)}`);
  } finally {
    socket.destroy();
  }
}

/** So that the next command finds the change in force. A master that is not serving reads the folders at its start. */
async function waitForMaster(config: Config, ids: string[]): Promise<void> {
  try {
    await askMaster(config, "sync-keys", { ids }, SYNC_TIMEOUT_MS);
  } catch (error) {
    if (!["MASTER_NOT_RUNNING", "CONTROL_DENIED", "CONTROL_UNKNOWN_COMMAND"].includes(errorCode(error) ?? ""))
      throw error;
    if (config.brine.cluster.nats.length === 0 || ids.length === 0) return;
    const message = `the keys are changed here, but other members may not know: ${errorMessage(error)}`;
    throw new BrineError("CLUSTER_NOT_IN_STEP", message, {
      remedy: "They learn of it once this member is ready. To act sooner, make the change on a ready member.",
    });
  }
}

/** Returns the ids that were changed, once for each of their keys. */
export async function changeKeys(
  config: Config,
  action: KeyAction,
  keys: KeyList,
  rotate = config.salt.rotate_aes_key,
): Promise<string[]> {
  const folders = new KeyFolders(config.salt.pki_dir);
  const changes: Change[] = [];
  try {
    for (const [state, ids] of keys) {
      for (const id of ids) {
        const change = changeKey(folders, action, state, id);
        if (change) changes.push(change);
      }
    }
  } finally {
    // Even after an error half way: a key that is gone must lose its access.
    if (changes.length > 0 && action !== "accept" && rotate) writeDropFile(config);
    if (changes.length > 0) await announce(config, action, changes);
  }
  if (action === "delete" && !config.salt.preserve_minion_cache) {
    const data = (await import("../stored-targets.js")).openStoredData(config);
    const hasKey = (id: string) => EXCLUSIVE_STATES.some((state) => folders.read(state, id) !== undefined);
    for (const { id } of changes) if (!hasKey(id)) data.forget(id);
  }
  const ids = changes.map(({ id }) => id);
  await waitForMaster(config, ids);
  return ids;
}
