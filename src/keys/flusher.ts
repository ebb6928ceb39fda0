import { open } from "node:fs/promises";
import { errorCode } from "../util/errors.js";

/** Flushes files and folders off the main thread, one at a time. Changes that come close together share a flush. */
export class Flusher {
  readonly #onError: (error: unknown) => void;
  #next: Set<string> | undefined;
  #done = Promise.resolve();

  constructor(onError: (error: unknown) => void) {
    this.#onError = onError;
  }

  /** Resolves when all that was added so far has been flushed. */
  get done(): Promise<void> {
    return this.#done;
  }

  add(paths: string[]): void {
    if (!this.#next) this.#done = this.#done.then(() => this.#flushNext());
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
