// Moves and removes key files, and tells the master and the event bus, as salt-key does.
import { connect } from "node:net";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import type { Config } from "../../config/config.js";
import { askMaster } from "../../control/client.js";
import { busEvent, encodeFrame, PULL_SOCKET } from "../../events/frames.js";
import { writeDropFile } from "../../keys/drop-file.js";
import { KeyFolders, type KeyState } from "../../keys/folders.js";
import { parsePublicKey } from "../../keys/pem.js";
import { callerName } from "../../os/account-name.js";
import { BrineError, errorCode, errorMessage } from "../../util/errors.js";
import { findSalt } from "../../workers/find-salt.js";
import { warn } from "../exit.js";
import { type KeyList, shownId } from "./listing.js";

/** A cluster takes a while over thousands of keys. */
const SYNC_TIMEOUT_MS = 90_000;
const FIRE_TIMEOUT_MS = 10_000;
const EXCLUSIVE_STATES: KeyState[] = ["pending", "accepted", "rejected"];

export type KeyAction = "accept" | "reject" | "delete";
export const DONE = { accept: "accepted", reject: "rejected", delete: "deleted" } as const;

type Change = { id: string; pem: string };

function changeKey(folders: KeyFolders, action: KeyAction, from: KeyState, id: string): Change | undefined {
  const pem = folders.read(from, id);
  if (pem === undefined) return void warn(`the ${from} key of ${shownId(id)} is no longer there`);
  if (action === "delete") {
    folders.remove(from, id);
    return { id, pem };
  }
  if (action === "accept" && !parsePublicKey(pem)) {
    return void warn(`the key of ${shownId(id)} is not a usable public key, and was not accepted`);
  }
  folders.move(from, DONE[action], id);
  for (const state of EXCLUSIVE_STATES) if (state !== DONE[action]) folders.remove(state, id);
  return { id, pem };
}

/** Resolves with whether a master is running. */
async function announce(config: Config, action: KeyAction, changes: Change[]): Promise<boolean> {
  // Reactors match on these fields, so they are those of the installed Salt, or else of the newest.
  const { major = 3008, minor = 7 } = (action !== "delete" && findSalt(config)) || {};
  const act = major === 3008 && minor < 7 ? DONE[action] : action;
  const withKey = major >= 3008 && action !== "delete";
  const _stamp = new Date().toISOString().replace("Z", "000");
  const user = callerName();
  const frames = changes.map(({ id, pem }) => {
    const data = { result: true, act, id, pub: withKey ? pem : undefined, user, _stamp };
    return encodeFrame(busEvent("salt/key", data), "length");
  });
  const path = join(config.salt.sock_dir, PULL_SOCKET);
  const socket = connect({ path, signal: AbortSignal.timeout(FIRE_TIMEOUT_MS) });
  try {
    await finished(socket.end(Buffer.concat(frames)), { readable: false });
    return true;
  } catch (error) {
    const isMasterDown = errorCode(error) === "ENOENT" || errorCode(error) === "ECONNREFUSED";
    if (!isMasterDown) warn(`the keys are changed, but no salt/key event was fired: ${errorMessage(error)}`);
    return !isMasterDown;
  } finally {
    socket.destroy();
  }
}

/**
 * Has the master apply the change before the next command runs. False if no Brine master could be told: one that is
 * not serving reads the folders at its start.
 */
async function tellMaster(config: Config, ids: string[], rotate: boolean): Promise<boolean> {
  try {
    await askMaster(config, "sync-keys", { ids, rotate }, SYNC_TIMEOUT_MS);
    return true;
  } catch (error) {
    if (!["MASTER_NOT_RUNNING", "CONTROL_DENIED", "CONTROL_UNKNOWN_COMMAND"].includes(errorCode(error) ?? ""))
      throw error;
    if (config.brine.cluster.nats.length === 0) return false;
    const message = `the keys are changed here, but other members may not know: ${errorMessage(error)}`;
    throw new BrineError("CLUSTER_NOT_IN_STEP", message, {
      remedy: "They learn of it once this member is ready. To act sooner, make the change on a ready member.",
    });
  }
}

/** For a master that could not be told. One that is down needs no request: it finds out at its start. */
function askForRotation(config: Config, isMasterRunning: boolean): void {
  try {
    writeDropFile(config);
  } catch (cause) {
    if (!isMasterRunning && config.salt.rotate_aes_key) return;
    const message = `the keys are changed, but ${config.salt.cachedir} takes no request for a new AES key`;
    throw new BrineError("ROTATION_NOT_REQUESTED", `${message} (${errorCode(cause)})`, { cause });
  }
}

async function forgetData(config: Config, folders: KeyFolders, ids: string[]): Promise<void> {
  const hasKey = (id: string) => EXCLUSIVE_STATES.some((state) => folders.read(state, id) !== undefined);
  try {
    const data = (await import("../stored-targets.js")).openStoredData(config);
    for (const id of ids) if (!hasKey(id)) data.forget(id);
  } catch (error) {
    warn(`the keys are deleted, but their data stays in ${config.salt.cachedir}: ${errorMessage(error)}`);
  }
}

async function applyInMaster(config: Config, action: KeyAction, changes: Change[], rotate: boolean): Promise<void> {
  const ids = changes.map(({ id }) => id);
  const isMasterRunning = await announce(config, action, changes);
  let told = false;
  try {
    told = await tellMaster(config, ids, rotate);
  } finally {
    if (rotate && !told) askForRotation(config, isMasterRunning);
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
  const changedIds = () => changes.map(({ id }) => id);
  try {
    for (const [state, ids] of keys) {
      for (const id of ids) {
        const change = changeKey(folders, action, state, id);
        if (change) changes.push(change);
      }
    }
    folders.flush(action === "delete" ? undefined : DONE[action], changedIds());
    if (action === "delete" && !config.salt.preserve_minion_cache) await forgetData(config, folders, changedIds());
  } finally {
    // Even after an error half way: a key that is gone must lose its access.
    if (changes.length > 0) await applyInMaster(config, action, changes, rotate && action !== "accept");
  }
  return changedIds();
}
