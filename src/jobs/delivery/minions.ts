import type { SignIn } from "./changes.js";
import { type Minion, newMinion, type Saved, saveMinion } from "./model.js";

/** Each `salt-call` brings a token of its own. Forgetting the minion's only prevents a repeat. */
const TOKENS_KEPT = 8;
const MINIONS_PER_PART = 1000;

/** The part of the delivery record that knows no job: who is subscribed, who is expected back, and who has restarted. */
export class Minions {
  readonly #byId = new Map<string, Minion>();
  /** A link that gave no name has no minion. */
  readonly #links = new Map<string, Minion | undefined>();
  #namelessLinks = 0;
  readonly #expected = new Map<string, number>();

  get byId(): ReadonlyMap<string, Minion> {
    return this.#byId;
  }

  /** When each minion that has just dropped was last seen, earliest first. */
  get expected(): ReadonlyMap<string, number> {
    return this.#expected;
  }

  get hasLinks(): boolean {
    return this.#links.size > 0;
  }

  get hasNamelessLinks(): boolean {
    return this.#namelessLinks > 0;
  }

  linksOf(ownerPrefix: string): string[] {
    return [...this.#links.keys()].filter((name) => name.startsWith(ownerPrefix));
  }

  getOrAdd(id: string): Minion {
    let minion = this.#byId.get(id);
    if (!minion) {
      minion = newMinion(id);
      this.#byId.set(id, minion);
    }
    return minion;
  }

  known(ids: readonly string[]): Minion[] {
    return ids.flatMap((id) => this.#byId.get(id) ?? []);
  }

  addLink(name: string, id: string | undefined): Minion | undefined {
    const minion = id === undefined ? undefined : this.getOrAdd(id);
    if (!minion && !this.#links.has(name)) this.#namelessLinks++;
    this.#links.set(name, minion);
    minion?.links.add(name);
    if (minion) this.#expected.delete(minion.id);
    return minion;
  }

  removeLink(name: string, at: number): Minion | undefined {
    const minion = this.#links.get(name);
    if (this.#links.delete(name) && !minion) this.#namelessLinks--;
    if (!minion) return undefined;
    minion.links.delete(name);
    if (minion.isAccepted) this.expect(minion.id, at);
    this.forgetIfIdle(minion);
    return minion;
  }

  accept(minion: Minion, keyDigest: string): void {
    this.#byId.set(minion.id, minion);
    minion.isAccepted = true;
    minion.keyDigest = keyDigest;
  }

  revoke(minion: Minion): void {
    forgetSignIns(minion);
    minion.isAccepted = false;
    minion.keyDigest = undefined;
    if (minion.links.size === 0) minion.route = undefined;
    this.#expected.delete(minion.id);
    this.forgetIfIdle(minion);
  }

  noteSignIn(minion: Minion, { at, token, key, runsRepeats }: SignIn): void {
    if (token === undefined || !minion.tokens.includes(token)) minion.processes++;
    if (token !== undefined)
      minion.tokens = [...minion.tokens.filter((each) => each !== token), token].slice(-TOKENS_KEPT);
    minion.signIns++;
    minion.runsRepeats = runsRepeats;
    minion.hasJustSignedIn = true;
    minion.key = key;
    this.expect(minion.id, at);
  }

  /** Any of them may have restarted unseen. */
  distrust(): void {
    for (const minion of this.#byId.values()) forgetSignIns(minion);
  }

  noteRestart(at: number, key: string): void {
    // Nobody could subscribe while the master was down.
    for (const id of this.#expected.keys()) this.#expected.set(id, at);
    // Another program may have given out the present key meanwhile.
    for (const minion of this.#byId.values()) if (minion.key !== key) minion.key = undefined;
  }

  expect(id: string, at: number): void {
    this.#expected.delete(id);
    if (!this.#byId.get(id)?.links.size) this.#expected.set(id, at);
  }

  lapse(before: number): void {
    for (const [id, since] of this.#expected) if (since < before) this.#expected.delete(id);
  }

  /** Anyone can claim any name, so only accepted ones are remembered. */
  forgetIfIdle(minion: Minion): void {
    if (!minion.isAccepted && minion.links.size === 0 && minion.recipients.length === 0) this.#byId.delete(minion.id);
  }

  *snapshot(): Generator<Saved> {
    const minions = [...this.#byId.values()];
    for (let from = 0; from < minions.length; from += MINIONS_PER_PART) {
      yield { minions: minions.slice(from, from + MINIONS_PER_PART).map(saveMinion) };
    }
    yield {
      links: [...this.#links].map(([name, minion]) => [name, minion?.id ?? null]),
      expected: [...this.#expected],
    };
  }

  restore(part: Exclude<Saved, { job: unknown }>): void {
    if ("minions" in part) {
      for (const history of part.minions) this.#byId.set(history.id, newMinion(history.id, history));
    } else {
      for (const [name, id] of part.links) this.addLink(name, id ?? undefined);
      for (const [id, since] of part.expected) this.#expected.set(id, since);
    }
  }
}

function forgetSignIns(minion: Minion): void {
  minion.tokens = [];
  minion.processes++;
  minion.key = undefined;
  minion.isProven = false;
}
