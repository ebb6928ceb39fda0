import { type Attempt, attempting, type Logger } from "../../observability/log.js";
import type { StateFile } from "../../os/state-file.js";
import type { Clock } from "../../util/clock.js";
import type { StreamPlace } from "../nats/store.js";

const SAVE_AFTER_MS = 250;

type Mark = { journalId: string; seq: number };
type MarkFile = Pick<StateFile<Mark>, "read" | "write">;

/**
 * The place in the journal of the last job. If NATS loses the journal's end, serials would fall, and minions would drop
 * every job in silence until the AES key changes.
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

  isBeyond({ id, lastSeq }: StreamPlace): boolean {
    return this.#mark?.journalId === id && this.#mark.seq > lastSeq;
  }

  note({ id }: StreamPlace, seq: number): void {
    this.#mark = { journalId: id, seq };
    this.#cancelSave ??= this.#clock.after(SAVE_AFTER_MS, () => this.save());
  }

  save(): void {
    this.#cancelSave?.();
    this.#cancelSave = undefined;
    this.#attempt(() => this.#mark && this.#file.write(this.#mark));
  }
}
