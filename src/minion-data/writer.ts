import { once } from "node:events";
import { Worker } from "node:worker_threads";
import pLimit from "p-limit";
import type { BankStamp, Layout } from "./files.js";

const IDLE_MS = 60_000;

export interface WriterSetup {
  cachedir: string;
  layout: Layout;
}

export interface DataToWrite {
  id: string;
  grains: Uint8Array;
  pillar?: Uint8Array | undefined;
}

export interface Written {
  paths: string[];
  grains: BankStamp;
  pillar: BankStamp | undefined;
}

/** Writes many minions' grains and pillars on a thread, which runs only while there is such work. */
export class DataWriter {
  #thread: Worker | undefined;
  #idle: NodeJS.Timeout | undefined;
  readonly #oneAtATime = pLimit(1);
  readonly #setup: WriterSetup;

  constructor(setup: WriterSetup) {
    this.#setup = setup;
  }

  /** In order, with `undefined` for each that could not be written. Rejects if the thread fails. */
  write(all: DataToWrite[]): Promise<(Written | undefined)[]> {
    return this.#oneAtATime(async () => {
      clearTimeout(this.#idle);
      this.#thread ??= new Worker(new URL("writer-main.js", import.meta.url), { workerData: this.#setup });
      this.#thread.postMessage(all);
      try {
        const [written] = await once(this.#thread, "message");
        this.#thread.unref();
        this.#idle = setTimeout(() => this.#end(), IDLE_MS).unref();
        return written;
      } catch (error) {
        this.#end();
        throw error;
      }
    });
  }

  #end(): void {
    void this.#thread?.terminate();
    this.#thread = undefined;
  }
}
