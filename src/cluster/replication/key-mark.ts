import { createHash } from "node:crypto";
import type { StateFile } from "../../os/state-file.js";
import { acceptedPem } from "./key-record.js";
import type { Position, State } from "./state.js";

const REVOKED_REMEMBERED = 10_000;

export interface SavedKeyMark {
  streamId: string;
  cursor: number;
  position?: Position | undefined;
  /** The identity of the key folders, which a copy of them does not share. */
  folders?: string;
  revoked: [id: string, digest: string][];
}

interface Parts {
  state: State;
  keyDisk: { readonly identity: string; readonly mark: Pick<StateFile<SavedKeyMark>, "read" | "write"> };
}

const digestOf = (pem: string): string => createHash("sha256").update(pem).digest("base64url");

/**
 * How far a member's key folders had followed the cluster, kept beside them so that a backup holds both. It also names
 * the keys that were revoked, which must stay revoked even if NATS loses its record of that.
 */
export class KeyMark {
  /** A `founder` gives its keys to the cluster, a `newcomer` takes the cluster's, and a `member` merges the two. */
  readonly role: "founder" | "newcomer" | "member";
  readonly cursor: number;
  /** The folders are a copy, or an empty mount point, so their differences from the cluster are no decisions. */
  readonly isCopy: boolean;
  readonly #folders: string;
  readonly #revoked: Map<string, string>;
  #saved: { cursor: number; position: Position | undefined } | undefined;
  readonly #parts: Parts;

  /** `state` has been read to its end. */
  constructor(parts: Parts) {
    this.#parts = parts;
    const { state, keyDisk } = parts;
    const folders = keyDisk.identity;
    const read = keyDisk.mark.read();
    const found = typeof read === "string" ? undefined : read;
    const { place, cursor } = state.stream;
    const isCurrent =
      found?.streamId === place.id &&
      found.cursor > 0 &&
      found.cursor <= cursor &&
      (!found.position || state.follows(found.position));
    // The AES key is written after a founder's last key, so a cluster without one is still being founded.
    const hasKeys = [...state.keys.values()].some(({ record, revoked }) => revoked || acceptedPem(record));
    this.role = isCurrent ? "member" : !found && state.secret && hasKeys ? "newcomer" : "founder";
    this.cursor = isCurrent ? found.cursor : 0;
    this.#folders = folders;
    this.isCopy = (found?.folders ?? folders) !== folders;
    this.#revoked = new Map(found?.revoked);
    // Saved first, so that a start that is cut short goes on as the founder.
    if (this.role === "founder") this.#write(0, undefined);
  }

  wasRevoked(id: string, pem: string | undefined): boolean {
    return pem !== undefined && this.#revoked.has(id) && this.#revoked.get(id) === digestOf(pem);
  }

  /** Notes what the folders now hold of an id that the cluster has an entry for. */
  note(id: string, accepted: string | undefined): void {
    const entry = this.#parts.state.keys.get(id);
    const revoked = entry?.revoked?.pem;
    // The shared key may be one that was removed here later, and that the cluster has yet to hear of.
    const isRemovalUnsent = this.wasRevoked(id, acceptedPem(entry?.record ?? {}));
    if (revoked !== undefined && !isRemovalUnsent) this.#revoked.set(id, digestOf(revoked));
    if (this.wasRevoked(id, accepted)) this.#revoked.delete(id);
  }

  save(cursor: number, position: Position | undefined): void {
    if (cursor > (this.#saved?.cursor ?? -1)) this.#write(cursor, position);
  }

  /** For keys that were removed here while NATS does not answer. It may come back empty. */
  saveRemovals(removals: readonly (readonly [id: string, pem: string])[]): void {
    const news = removals.filter(([id, pem]) => !this.wasRevoked(id, pem));
    for (const [id, pem] of news) this.#revoked.set(id, digestOf(pem));
    if (news.length > 0 && this.#saved) this.#write(this.#saved.cursor, this.#saved.position);
  }

  #write(cursor: number, position: Position | undefined): void {
    const revoked = [...this.#revoked].slice(-REVOKED_REMEMBERED);
    const streamId = this.#parts.state.stream.place.id;
    this.#parts.keyDisk.mark.write({
      streamId,
      cursor,
      position,
      folders: this.#folders,
      revoked,
    });
    this.#saved = { cursor, position };
  }
}
