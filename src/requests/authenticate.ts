import type { AcceptedKey } from "../keys/minion-keys.js";
import type { Master } from "../master/context.js";
import { clipped } from "../observability/refusals.js";
import type { Peer } from "../transport/request/connection.js";
import { type Crypticle, NONCE_BYTES } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";

/** Under protocol 2 these carry no id. They serve what every minion may read. */
export const FILE_COMMANDS = new Set([
  "_master_opts",
  "_file_envs",
  "_file_hash",
  "_file_hash_and_stat",
  "_file_find",
  "_file_list",
  "_file_list_emptydirs",
  "_dir_list",
  "_symlink_list",
  "_serve_file",
]);

/** Under protocol 2 these name an id, and no minion adds the proof of it. Every other command has to. */
const TOKENLESS_COMMANDS = new Set([...FILE_COMMANDS, "_pillar", "_return", "_syndic_return"]);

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

/** Salt's word for "sign in again". */
export const BAD_LOAD = "bad load";
export const NOT_A_MAP = "payload and load must be a dict";

/** The one check of who sent an encrypted request. A string is the reply that turns it away. */
export function authenticate(master: Master, envelope: Fields, version: number, peer: Peer): Authenticated | string {
  const outerId = version >= 3 ? (envelope.text("id") ?? "") : undefined;
  const refuse = (reason: string, why: string, id = outerId): string => {
    master.refusals.refused(reason, `refused a request: ${why}`, { id: clipped(id), address: peer.address });
    return BAD_LOAD;
  };
  const outerKey = outerId === undefined ? undefined : master.keys.accepted(outerId);
  if (outerId !== undefined && !outerKey) return refuse("not-accepted", "the id has no accepted key");

  const opened = open(envelope.bytes("load"), outerKey ? master.secrets.sessionsOf(outerKey) : [master.secrets.shared]);
  if (!opened) {
    // Every minion gets here when a key has been replaced, so it is logged only if it goes on.
    master.refusals.count("stale-key");
    if (outerKey) master.decryptionFailures.noteFailure(outerKey.id, "request", peer.address);
    return BAD_LOAD;
  }
  const load = Fields.parseRequest(opened.plain, master.config.brine.limits.nesting);
  if (!load) return NOT_A_MAP;
  const cmd = load.text("cmd") ?? "";
  const nonce = load.bytes("nonce");
  if (nonce?.length !== NONCE_BYTES) return refuse("no-nonce", "it has no nonce");

  const id = load.has("id") ? (load.text("id") ?? "") : syndicId(cmd, load);
  if (outerKey && load.text("id") !== outerKey.id) return refuse("id-mismatch", "its inner and outer ids differ");
  const key = id === undefined ? undefined : master.keys.accepted(id);
  if (!key && (id !== undefined || !FILE_COMMANDS.has(cmd))) {
    return refuse("not-accepted", "the id has no accepted key", id);
  }
  const needsToken = outerKey || load.has("tok") || !TOKENLESS_COMMANDS.has(cmd);
  if (key && needsToken && !key.signed(load.bytes("tok") ?? Buffer.alloc(0))) {
    return refuse("bad-token", "its token was not made with the accepted key", id);
  }
  if (key && !outerKey && master.known.usedProtocol3(key.id)) {
    master.presence.noteRefusal(key.id, { reason: "protocol-downgrade", version });
    return refuse("protocol-downgrade", "the id has used protocol 3, so protocol 2 is closed to it", id);
  }
  const ttl = master.config.salt.request_server_ttl;
  if (outerKey && ttl > 0 && Date.now() / 1000 - (load.integer("ts") ?? 0) > ttl) {
    return refuse("expired", "it is older than request_server_ttl");
  }

  load.delete("nonce");
  load.delete("tok");
  peer.prove();
  if (outerKey) master.known.noteProtocol3(outerKey);
  if (key) {
    master.presence.noteRequest(key.id, peer);
    master.decryptionFailures.clear(key.id);
  }
  return { cmd, load, key, idIsProven: Boolean(needsToken), crypticle: opened.crypticle, nonce };
}

function open(
  blob: Buffer | undefined,
  keys: readonly Crypticle[],
): { plain: Buffer; crypticle: Crypticle } | undefined {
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
