import { type Attempt, attempting, type Logger } from "../../observability/log.js";
import type { StateFile } from "../../os/state-file.js";
import type { Clock } from "../../util/clock.js";
import { isRolledBack, markOf, type Store, type Stored, type StreamPlace } from "../nats/store.js";

const SAVE_AFTER_MS = 250;

type Mark = { journalId: string; seq: number; entry?: string };
type MarkFile = Pick<StateFile<Mark>, "read" | "write">;

/**
 * The last entry of the journal that changed the delivery record. If NATS loses it, the record would forget writes, and
 * serials would fall, so that minions drop every job in silence until the AES key changes.
 */
export class SerialMark {
  readonly #file: MarkFile;
  readonly #clock: Clock;
  readonly #attempt: Attempt;
  #mark: Mark | undefined;
  #cancelSave: (() => void) | undefined;

  constructor(file: MarkFile, { log, clock }: { log: Logger; clock: Clock }) {
    this.#clock = clock;
    this.#file = file;
    this.#attempt = attempting(log, "could not note the serial of the last job");
    const found = this.#file.read();
    this.#mark = typeof found === "string" ? undefined : found;
  }

  /** Whether NATS has lost that entry. Rejects if it cannot tell. */
  isLost(store: Store, journal: StreamPlace): Promise<boolean> {
    return isRolledBack(store, journal, this.#mark && { ...this.#mark, streamId: this.#mark.journalId });
  }

  note({ id }: StreamPlace, stored: Stored): void {
    this.#mark = { journalId: id, seq: stored.seq, entry: markOf(stored) };
    this.#cancelSave ??= this.#clock.after(SAVE_AFTER_MS, () => this.save());
  }

  save(): void {
    this.#cancelSave?.();
    this.#cancelSave = undefined;
    this.#attempt(() => this.#mark && this.#file.write(this.#mark));
  }
}
