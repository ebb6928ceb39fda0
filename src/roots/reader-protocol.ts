import type { Failure } from "../files/disk/failures.js";
import type { Facts, RootFact } from "../files/disk/history.js";
import type { Allowed } from "../files/disk/root-disk.js";
import type { SentSettings } from "../pillar/settings.js";
import type { RootJob, RootSettings } from "./jobs.js";

export interface ReaderSetup {
  settings: Omit<RootSettings, "pillar"> & { pillar: SentSettings };
  allowed: Allowed;
}

/** What a reader is sent after its setup. `facts` comes along if the history has changed. */
export interface ToReader {
  id: number;
  job: RootJob;
  facts: Facts | undefined;
}

/** Any message, also an empty one, shows that the reader is not stuck. */
export interface FromReader {
  fact?: RootFact;
  id?: number;
  result?: unknown;
  failure?: Failure;
}
