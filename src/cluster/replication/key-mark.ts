import type { StateFile } from "../../os/state-file.js";
import { acceptedPem } from "./key-record.js";
import type { Position, State } from "./state.js";

export interface SavedKeyMark {
  streamId: string;
  cursor: number;
  position?: Position | undefined;
  /** The identity of the key folders, which a copy of them does not share. */
  folders?: string;
  /** From Brine 0.1, which had no `KeyHistory`. */
  revoked?: [id: string, digest: string][] | undefined;
}

interface Parts {
  state: State;
  keyDisk: { readonly identity: string; readonly mark: Pick<StateFile<SavedKeyMark>, "read" | "write"> };
}

/** How far a member's key folders had followed the cluster, kept beside them so that a backup holds both. */
export class KeyMark {
  /** A `founder` gives its keys to the cluster, a `newcomer` takes the cluster's, and a `member` merges the two. */
  readonly role: "founder" | "newcomer" | "member";
  readonly cursor: number;
  /** Like `cursor`, but also if NATS has since lost the end of the stream. */
  readonly readUpTo: number;
  /** The folders are a copy, or an empty mount point, so their differences from the cluster are no decisions. */
  readonly isCopy: boolean;
  readonly #folders: string;
  #savedCursor = -1;
  readonly #parts: Parts;

  /** `state` has been read to its end. */
  constructor(parts: Parts) {
    this.#parts = parts;
    const { state, keyDisk } = parts;
    const folders = keyDisk.identity;
    const read = keyDisk.mark.read();
    const found = typeof read === "string" ? undefined : read;
    const { place, cursor } = state.stream;
    this.readUpTo = found?.streamId === place.id ? found.cursor : 0;
    const isCurrent =
      this.readUpTo > 0 && this.readUpTo <= cursor && (!found?.position || state.follows(found.position));
    // The AES key is written after a founder's last key, so a cluster without one is still being founded.
    const hasKeys = [...state.keys.values()].some(({ record, revoked }) => revoked || acceptedPem(record));
    this.role = isCurrent ? "member" : !found && state.secret && hasKeys ? "newcomer" : "founder";
    this.cursor = isCurrent ? this.readUpTo : 0;
    this.#folders = folders;
    this.isCopy = (found?.folders ?? folders) !== folders;
    // Saved first, so that a start that is cut short goes on as the founder.
    if (this.role === "founder") this.#write({ cursor: 0, revoked: found?.revoked });
  }

  /** Only after the `KeyHistory` has been saved. */
  save(cursor: number, position: Position | undefined): void {
    if (cursor > this.#savedCursor) this.#write({ cursor, position });
  }

  #write(mark: Omit<SavedKeyMark, "streamId" | "folders">): void {
    const { state, keyDisk } = this.#parts;
    keyDisk.mark.write({ ...mark, streamId: state.stream.place.id, folders: this.#folders });
    this.#savedCursor = mark.cursor;
  }
}
