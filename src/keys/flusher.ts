import { open } from "node:fs/promises";
import pLimit from "p-limit";
import { errorCode } from "../util/errors.js";

/** Flushes files and folders off the main thread, one at a time. Changes that come close together share a flush. */
export class Flusher {
  /** Resolves when all that was added so far would survive a power cut. */
  done = Promise.resolve();
  readonly #mutex = pLimit(1);
  readonly #onError: (error: unknown) => void;
  #next: Set<string> | undefined;

  constructor(onError: (error: unknown) => void) {
    this.#onError = onError;
  }

  add(paths: string[]): void {
    if (!this.#next) this.done = this.#mutex(() => this.#flushNext());
    this.#next ??= new Set();
    for (const path of paths) this.#next.add(path);
  }

  async #flushNext(): Promise<void> {
    const paths = this.#next ?? [];
    this.#next = undefined;
    for (const path of paths) {
      try {
        const file = await open(path, "r");
        await file.sync().finally(() => file.close());
      } catch (error) {
        if (errorCode(error) !== "ENOENT") this.#onError(error);
      }
    }
  }
}
