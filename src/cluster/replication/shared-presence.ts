import type { Presence } from "../../fleet/presence.js";
import type { PeerMembers } from "../membership/peers.js";

const SEND_MS = 200;

/** Whose request connections a member has gained and lost, or all that it has if `whole`. */
export interface PresenceItem {
  kind: "presence";
  whole: boolean;
  came: string[];
  went: string[];
}

interface Parts {
  presence: Presence;
  ended: AbortSignal;
  members(): PeerMembers;
}

/** Tells the other members which minions are connected here, and hears of theirs. A change costs the same in any fleet. */
export class SharedPresence {
  /** By boot. */
  readonly #idsOf = new Map<string, Set<string>>();
  #elsewhere = new Set<string>();
  /** By id, whether it is connected now. */
  readonly #unsent = new Map<string, boolean>();
  #isWholeDue = true;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  start(send: (item: PresenceItem) => void): void {
    const { presence, ended, members } = this.#parts;
    const note = (id: string, isConnected: boolean) => void this.#unsent.set(id, isConnected);
    presence.on("connection", note);
    const timer = setInterval(() => {
      if (this.#isWholeDue || this.#unsent.size > 0) send(this.#takeNews());
    }, SEND_MS);
    this.#sum();
    members().on("joined", () => {
      this.resend();
      // The feed can be ahead of the journal.
      this.#sum();
    });
    members().on("gone", ({ boot }) => {
      this.#idsOf.delete(boot);
      this.#sum();
    });
    ended.addEventListener("abort", () => {
      clearInterval(timer);
      presence.off("connection", note);
      presence.elsewhere = new Set();
    });
  }

  /** Members that took this one for dead have dropped its list of minions. */
  resend(): void {
    this.#isWholeDue = true;
  }

  receive({ whole, came, went }: PresenceItem, boot: string): void {
    const ids = (whole ? undefined : this.#idsOf.get(boot)) ?? new Set<string>();
    for (const id of came) ids.add(id);
    for (const id of went) ids.delete(id);
    this.#idsOf.set(boot, ids);
    if (whole) this.#sum();
    else this.#review([...came, ...went]);
  }

  #review(ids: string[]): void {
    const lists = this.#liveLists();
    for (const id of ids) this.#elsewhere[lists.some((list) => list.has(id)) ? "add" : "delete"](id);
  }

  #takeNews(): PresenceItem {
    const whole = this.#isWholeDue;
    const [came, went] = [whole ? this.#parts.presence.connectedHere() : [], [] as string[]];
    if (!whole) for (const [id, isConnected] of this.#unsent) (isConnected ? came : went).push(id);
    this.#unsent.clear();
    this.#isWholeDue = false;
    return { kind: "presence", whole, came, went };
  }

  #sum(): void {
    this.#elsewhere = new Set(this.#liveLists().flatMap((ids) => [...ids]));
    this.#parts.presence.elsewhere = this.#elsewhere;
  }

  #liveLists(): Set<string>[] {
    const members = this.#parts.members();
    return [...this.#idsOf].filter(([boot]) => members.has(boot)).map(([, ids]) => ids);
  }
}
