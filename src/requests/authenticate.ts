import type { DecryptionFailures } from "../auth/decryption-failures.js";
import type { KnownMinions } from "../auth/known-minions.js";
import type { Secrets } from "../auth/secrets.js";
import type { Presence } from "../fleet/presence.js";
import type { AcceptedKey, MinionKeys } from "../keys/minion-keys.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import type { Requester } from "../transport/request/connection.js";
import { BAD_LOAD } from "../transport/request/request.js";
import { type Crypticle, NONCE_BYTES } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { MINION_COMMANDS } from "./commands.js";

export interface AuthenticationParts extends Pick<Runtime, "config" | "refusals"> {
  keys: Pick<MinionKeys, "accepted" | "acceptedIds">;
  secrets: Secrets;
  known: Pick<KnownMinions, "usedProtocol3" | "noteProtocol3">;
  presence: Presence;
  decryptionFailures: Pick<DecryptionFailures, "noteFailure" | "clear">;
}

export interface Authenticated {
  readonly cmd: string;
  readonly load: Fields;
  /** `undefined` for an anonymous command under protocol 2. */
  readonly key: AcceptedKey | undefined;
  /** False where protocol 2 takes the sender's word for its id. */
  readonly idIsProven: boolean;
  readonly crypticle: Crypticle;
  readonly nonce: Buffer;
}

export interface Opened {
  readonly plain: Buffer;
  readonly crypticle: Crypticle;
}

/** Decrypts a request's load with the one of these keys that sealed it. */
export type Opener = (keys: readonly Crypticle[]) => Opened | undefined;

export const NOT_A_MAP = "payload and load must be a dict";

/** The one check of who sent an encrypted request. A string is the reply that turns it away. */
export function authenticate(
  parts: AuthenticationParts,
  envelope: Fields,
  version: number,
  peer: Requester,
  open: Opener = (keys) => openWithAny(envelope.bytes("load"), keys),
): Authenticated | string {
  const outerId = version >= 3 ? (envelope.text("id") ?? "") : undefined;
  const refuse = (reason: string, why: string, id = outerId): string => {
    parts.refusals.refused(reason, `refused a request: ${why}`, { id: clipped(id), address: peer.address });
    return BAD_LOAD;
  };
  const outerKey = outerId === undefined ? undefined : parts.keys.accepted(outerId);
  if (outerId !== undefined && !outerKey) return refuse("not-accepted", "the id has no accepted key");

  const opened = open(keysFor(parts, envelope, version));
  if (!opened) {
    // Every minion gets here when a key has been replaced, so it is logged only if it goes on.
    parts.refusals.count("stale-key");
    if (outerKey) parts.decryptionFailures.noteFailure(outerKey.id, "request", peer.address);
    return BAD_LOAD;
  }
  const load = Fields.parseRequest(opened.plain, parts.config.brine.limits.nesting);
  if (!load) return NOT_A_MAP;
  const cmd = load.text("cmd") ?? "";
  const nonce = load.bytes("nonce");
  if (nonce?.length !== NONCE_BYTES) return refuse("no-nonce", "it has no nonce");

  const id = load.has("id") ? (load.text("id") ?? "") : syndicId(cmd, load);
  if (outerKey && load.text("id") !== outerKey.id) return refuse("id-mismatch", "its inner and outer ids differ");
  const key = id === undefined ? undefined : parts.keys.accepted(id);
  const proof = MINION_COMMANDS.get(cmd)?.protocol2 ?? "token";
  if (!key && (id !== undefined || proof !== "nothing")) {
    return refuse("not-accepted", "the id has no accepted key", id);
  }
  const needsToken = outerKey || load.has("tok") || proof === "token";
  if (key && needsToken && !key.signed(load.bytes("tok") ?? Buffer.alloc(0))) {
    return refuse("bad-token", "its token was not made with the accepted key", id);
  }
  if (key && !outerKey && parts.known.usedProtocol3(key.id)) {
    parts.presence.noteRefusal(key.id, { reason: "protocol-downgrade", version });
    return refuse("protocol-downgrade", "the id has used protocol 3, so protocol 2 is closed to it", id);
  }
  const ttl = parts.config.salt.request_server_ttl;
  if (outerKey && ttl > 0 && Date.now() / 1000 - (load.integer("ts") ?? 0) > ttl) {
    return refuse("expired", "it is older than request_server_ttl");
  }

  load.delete("nonce");
  load.delete("tok");
  peer.prove();
  if (outerKey) parts.known.noteProtocol3(outerKey);
  if (key) {
    parts.presence.noteRequest(key.id, peer);
    parts.decryptionFailures.clear(key.id);
  }
  return { cmd, load, key, idIsProven: Boolean(needsToken), crypticle: opened.crypticle, nonce };
}

/** The command of an encrypted request, if it opens. Nothing is checked, noted or refused. */
export function peekCommand(
  parts: AuthenticationParts,
  envelope: Fields,
  version: number,
  open: Opener = (keys) => openWithAny(envelope.bytes("load"), keys),
): string | undefined {
  const opened = open(keysFor(parts, envelope, version));
  return opened && Fields.parseRequest(opened.plain, parts.config.brine.limits.nesting)?.text("cmd");
}

/** The keys that a request with this envelope may be sealed with just now. */
export function keysFor(
  { keys, secrets }: AuthenticationParts,
  envelope: Fields,
  version: number,
): readonly Crypticle[] {
  if (version < 3) return [secrets.shared];
  const key = keys.accepted(envelope.text("id") ?? "");
  return key ? secrets.sessionsOf(key) : [];
}

function openWithAny(blob: Buffer | undefined, keys: readonly Crypticle[]): Opened | undefined {
  for (const crypticle of keys) {
    const plain = blob && crypticle.open(blob);
    if (plain) return { plain, crypticle };
  }
  return undefined;
}

/** A syndic of protocol 2 names itself only inside each batch of returns. */
function syndicId(cmd: string, load: Fields): string | undefined {
  const first = cmd === "_syndic_return" ? load.items("load")?.[0] : undefined;
  return first && Fields.parse(first.bytes)?.text("id");
}
