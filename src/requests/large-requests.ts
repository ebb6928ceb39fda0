import type { Requester } from "../transport/request/connection.js";
import { pack } from "../wire/codec.js";
import type { Crypticle } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { openOffThread } from "../wire/off-thread.js";
import type { SaltDialect } from "../workers/dialect.js";
import type { AuthenticationParts, Opener } from "./authenticate.js";

type Parts = Pick<AuthenticationParts, "secrets" | "keys" | "presence"> & { dialect: SaltDialect };

/** How every release starts an encrypted request, after the header of its map. */
const ENCRYPTED_START = Buffer.from("\xa3enc\xa3aes\xa4load", "latin1");
const BLOB_HEADER_BYTES = new Map([
  [0xc5, 3],
  [0xda, 3],
  [0xc6, 5],
  [0xdb, 5],
]);
const MAX_NEIGHBOURS = 64;
/** Trying every session key may take a tenth of the master's time. */
const SEARCH_REST_FACTOR = 9;

export function looksEncrypted(preview: Buffer): boolean {
  return ENCRYPTED_START.equals(preview.subarray(1, 1 + ENCRYPTED_START.length));
}

/**
 * Tells a minion's large first request on a new connection from an unauthenticated peer's, by its first cipher block.
 * The id comes after the blob, so the key has to be found by trying.
 */
export function largeRequestGate({ secrets, keys, presence, dialect }: Parts) {
  let searchAllowedAt = 0;
  return (preview: Buffer, peer: Requester): boolean => {
    const headerAt = 1 + ENCRYPTED_START.length;
    const headerBytes = looksEncrypted(preview) ? BLOB_HEADER_BYTES.get(preview[headerAt] ?? 0) : undefined;
    if (headerBytes === undefined) return false;
    const start = preview.subarray(headerAt + headerBytes);
    if (dialect.minimumAuthVersion < 3 && secrets.shared.recognises(start)) return true;
    const sealedBy = (id: string): boolean => {
      const key = keys.accepted(id);
      return key !== undefined && secrets.sessionsOf(key).some((session) => session.recognises(start));
    };
    if (presence.idsAt(peer.address).slice(-MAX_NEIGHBOURS).some(sealedBy)) return true;
    const startedAt = performance.now();
    if (startedAt < searchAllowedAt) return false;
    if ([...keys.acceptedIds].some(sealedBy)) return true;
    searchAllowedAt = performance.now() + (performance.now() - startedAt) * SEARCH_REST_FACTOR;
    return false;
  };
}

/**
 * Decrypts a large request on a thread, which takes its memory. Gives a copy of the envelope without the load, and an
 * opener that succeeds only if the key is still among those that the sender may use.
 */
export async function openLarge(envelope: Fields, keys: readonly Crypticle[]): Promise<{ rest: Fields; open: Opener }> {
  const blob = envelope.bytes("load");
  envelope.delete("load");
  const rest = Fields.parse(pack(envelope.toMap())) as Fields;
  const used = blob && keys.find((key) => key.recognises(blob));
  const plain = used && (await openOffThread(used, blob));
  const open: Opener = (current) => {
    const crypticle = current.find(({ keyString }) => keyString === used?.keyString);
    return plain && crypticle && { plain, crypticle };
  };
  return { rest, open };
}
