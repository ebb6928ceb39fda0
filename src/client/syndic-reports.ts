import { pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict } from "../python-compat/value.js";
import { textsIn } from "./publish.js";

/** A syndic whose minions may lack the job. Which minions those are, nobody here can know. */
export interface SyndicFailure {
  id: string;
  detail: string;
}

const NO_REPORT = "this syndic did not pass the job on: it or its master is down, so minions below it may lack the job";

/** What the syndics have said about one job. */
export class SyndicReports {
  /** Each syndic that has said nothing yet, with a few minions that were last seen below it. */
  readonly #unheard: Map<string, string[]>;
  readonly #failures = new Map<string, string>();
  readonly #syndicOf = new Map<string, string>();

  constructor(syndics: Map<string, string[]>) {
    this.#unheard = new Map(syndics);
  }

  get allHeard(): boolean {
    return this.#unheard.size === 0;
  }

  get failures(): SyndicFailure[] {
    return [...this.#failures].map(([id, detail]) => ({ id, detail }));
  }

  /** A job for these minions makes each silent syndic report, if it works. */
  get knownBelowUnheard(): string[] {
    return [...this.#unheard.values()].flat();
  }

  syndicOf(minion: string): string | undefined {
    return this.#syndicOf.get(minion);
  }

  heardFrom(syndic: string): void {
    this.#unheard.delete(syndic);
  }

  /** Takes an event of the job that `syndic` relayed, and gives the minions that it names. */
  receive(syndic: string, kind: string, data: Dict): string[] {
    this.heardFrom(syndic);
    if (kind === "error") {
      const error = data.get("error") ?? null;
      const reason = pyStr((isDict(error) && error.get("message")) || error);
      this.#failures.set(syndic, `the master below this syndic refused the job: ${reason}`);
    } else if (kind === "undelivered") {
      const reason = pyStr(data.get("detail") ?? null);
      this.#failures.set(syndic, `the master below this syndic could not deliver the job (${reason})`);
    }
    const minions = textsIn(data.get("minions"));
    for (const id of minions) this.#syndicOf.set(id, syndic);
    return minions;
  }

  giveUpOnUnheard(): void {
    for (const id of this.#unheard.keys()) this.#failures.set(id, NO_REPORT);
    this.#unheard.clear();
  }
}
