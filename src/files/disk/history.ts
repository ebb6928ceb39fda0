import { liesIn } from "./mounts.js";

/** Under `__env__` every folder that a minion names is a root. */
const MAX_FACTS_OF_A_KIND = 10_000;

export interface Facts {
  /** The roots that have existed, each with the identity of the folder in which files were last seen, or with "". */
  roots: Map<string, string>;
  /** The mount points that a path in a root has crossed, each with its source. */
  mounts: Map<string, string>;
  /** The folders that each glob among the roots stands for until the master stops, joined by NUL. */
  globs: Map<string, string>;
}

export type RootFact = [kind: keyof Facts, key: string, value: string];

/** What has been seen of the roots. It tells a root that has gone from one that never was. */
export class RootHistory {
  facts: Facts = { roots: new Map(), mounts: new Map(), globs: new Map() };
  /** Goes up with each change. */
  version = 0;
  readonly #onLearn: (fact: RootFact) => void;

  constructor(onLearn: (fact: RootFact) => void = () => {}) {
    this.#onLearn = onLearn;
  }

  learn(...fact: RootFact): void {
    const [kind, key, value] = fact;
    const known = this.facts[kind];
    if (known.get(key) === value || (known.size >= MAX_FACTS_OF_A_KIND && !known.has(key))) return;
    known.set(key, value);
    this.version++;
    this.#onLearn(fact);
  }

  /** Forgets the roots and mount points at or below a folder, and returns them. */
  forget(folder: string): string[] {
    this.version++;
    const forgotten = [this.facts.roots, this.facts.mounts].flatMap((known) =>
      [...known.keys()].filter((path) => liesIn(folder, path) && known.delete(path)),
    );
    return [...new Set(forgotten)];
  }
}
