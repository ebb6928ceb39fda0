import type { Presence } from "../fleet/presence.js";
import { isKeyFileName } from "../keys/folders.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import { isUsableMinionKey, parsePublicKey } from "../keys/pem.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { errorCode } from "../util/errors.js";
import type { Fields } from "../wire/fields.js";
import type { Autosign } from "./autosign.js";

/** Salt's names, as in the `salt/auth` event, and `invalid`, for which there is no event. */
export type Outcome = "accept" | "pend" | "reject" | "denied" | "full" | "invalid";

interface Applicant {
  id: string;
  pem: string;
  grains: Fields | undefined;
  address: string;
}

export interface AdmissionParts extends Pick<Runtime, "config" | "refusals"> {
  keys: MinionKeys;
  presence: Presence;
}

type Parts = AdmissionParts & { autosign: Autosign };

/** Decides what becomes of a key that asks to sign in, and stores it in the folder that follows. */
export function admit(applicant: Applicant, parts: Parts): Outcome {
  const { id, pem, address } = applicant;
  const { config, keys, presence, refusals } = parts;
  const facts = { id: clipped(id), address };
  if (Buffer.byteLength(id) > config.brine.limits.id_bytes && !keys.accepted(id)) {
    refusals.pastLimit("id_bytes", "a minion id is too long", facts);
    return "invalid";
  }
  if (!isKeyFileName(id)) {
    refusals.refused("invalid-id", "refused a sign-in: the id cannot name a key file", facts);
    return "invalid";
  }
  const { max_minions } = config.salt;
  if (max_minions > 0 && presence.connectedCount > max_minions && !presence.isConnected(id)) {
    presence.noteRefusal(id, { reason: "max-minions" });
    refusals.refused("max-minions", "refused a sign-in: more than max_minions are connected", facts);
    return "full";
  }

  try {
    return judgeKey(applicant, parts);
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    if (keys.accepted(id)?.pem === pem) return "accept";
    // The id may belong to another key, or be rejected. The minion is told to keep asking.
    refusals.refused("key-folder", "put off a sign-in: the key folders cannot be used", { ...facts, err: error });
    return "full";
  }
}

function judgeKey(applicant: Applicant, parts: Parts): Outcome {
  const { id, pem, grains, address } = applicant;
  const { config, keys, autosign, refusals } = parts;
  const facts = { id: clipped(id), address };
  let stored = keys.lookUp(id);
  if (stored?.state === "accepted" && stored.pem === pem) return "accept";
  const { key_type, open_mode } = config.salt;
  if (!isUsableMinionKey(pem, key_type)) {
    refusals.refused("invalid-key", `refused a sign-in: the key is no usable ${key_type} public key`, facts);
    return "invalid";
  }
  if (open_mode) {
    keys.store(id, "accepted", pem, address);
    return "accept";
  }
  if (stored?.state === "rejected") return "reject";
  if (stored?.state === "accepted") return deny(applicant, parts);

  // A power cut can leave a pending file empty, and a denial would make its minion exit.
  if (stored && stored.pem !== pem && !parsePublicKey(stored.pem)) stored = undefined;

  const verdict = autosign.rejects(id);
  const rejected = verdict === true;
  if (!rejected && stored && stored.pem !== pem) return deny(applicant, parts);
  if (verdict === false && autosign.accepts(id, grains)) {
    keys.store(id, "accepted", pem, address);
    return "accept";
  }
  if (!stored && (rejected ? keys.rejectedIds : keys.pendingIds).size >= config.brine.limits.pending_keys) {
    refusals.pastLimit("pending_keys", "a new key was not stored, because too many wait already", facts);
    return rejected ? "reject" : "full";
  }
  if (rejected || !stored) keys.store(id, rejected ? "rejected" : "pending", stored?.pem ?? pem, address);
  return rejected ? "reject" : "pend";
}

function deny({ id, pem, address }: Applicant, { keys, refusals }: Parts): Outcome {
  const accepted = keys.accepted(id);
  if (accepted && !accepted.publicKey) {
    // The fault is the master's, so the minion is told to keep asking: a refusal would make it exit.
    const path = keys.folders.path("accepted", id);
    refusals.refused("damaged-key", "a minion cannot sign in: its accepted key file is damaged", { id, path });
    return "full";
  }
  refusals.refused("key-mismatch", "denied a sign-in: the id belongs to another key", { id, address });
  if (keys.folders.read("denied", id) !== pem) keys.store(id, "denied", pem, address);
  return "denied";
}
