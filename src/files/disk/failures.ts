import { errorMessage } from "../../util/errors.js";
import type { Mount } from "./mounts.js";

/** A root, or something in it, is there or should be, and cannot be read. It must never pass for "no such file". */
export class RootError extends Error {
  /** `problem` follows the path in a sentence. It names no file, so the health port may show it. */
  constructor(
    readonly path: string,
    readonly problem: string,
  ) {
    super(`${path} ${problem}`);
  }
}

/** The path leads onto a mount that this process may not wait for. Nothing on that mount has been touched. */
export class ForeignMount extends Error {
  constructor(
    readonly path: string,
    readonly mount: Mount,
  ) {
    super(`${path} leads onto the mount ${mount.point}`);
  }
}

/** An error in a form that can be sent to another thread or process. */
export type Failure = { path: string; problem: string } | { path: string; mount: Mount } | { message: string };

export function toFailure(error: unknown): Failure {
  if (error instanceof RootError) return { path: error.path, problem: error.problem };
  if (error instanceof ForeignMount) return { path: error.path, mount: error.mount };
  return { message: errorMessage(error) };
}

export function toError(failure: Failure): Error {
  if ("problem" in failure) return new RootError(failure.path, failure.problem);
  return "mount" in failure ? new ForeignMount(failure.path, failure.mount) : new Error(failure.message);
}
