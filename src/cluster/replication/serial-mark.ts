import { type Attempt, attempting, type Logger } from "../../observability/log.js";
import { StateFile } from "../../os/state-file.js";
import type { StreamPlace } from "../nats/layout.js";

const SAVE_AFTER_MS = 250;

type Mark = { journalId: string; seq: number };

/**
 * The place in the journal of the last job. If NATS loses the journal's end, serials would fall, and minions would drop
 * every job in silence until the AES key changes.
 */
export class SerialMark {
  readonly #file: StateFile<Mark>;
  readonly #attempt: Attempt;
  #mark: Mark | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(cachedir: string, log: Logger) {
    this.#file = new StateFile(cachedir, "cluster-serial");
    this.#attempt = attempting(log, "could not note the serial of the last job");
    const found = this.#file.read();
    this.#mark = typeof found === "string" ? undefined : found;
  }

  isBeyond({ id, lastSeq }: StreamPlace): boolean {
    return this.#mark?.journalId === id && this.#mark.seq > lastSeq;
  }

  note({ id }: StreamPlace, seq: number): void {
    this.#mark = { journalId: id, seq };
    this.#timer ??= setTimeout(() => this.save(), SAVE_AFTER_MS);
  }

  save(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#attempt(() => this.#mark && this.#file.write(this.#mark));
  }
}
