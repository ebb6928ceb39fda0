import type { Requester } from "../transport/request/connection.js";

/** A minion's id cannot contain this character. */
const SEPARATOR = "/";
const SMALLEST_CLASS_BITS = 12;

/** Names the scheduler's account for a request. It is a minion's own only once the sender has proved its id. */
export class Accounts {
  readonly #owners = new WeakMap<Requester, string>();

  /**
   * The id that the connection has proved. An unknown sender may share its address with a whole fleet, so its requests
   * are also told apart by their size and by what they `claim` to be.
   */
  of(peer: Requester, bytes: number, claim = ""): string {
    return this.#owners.get(peer) ?? [peer.address, Math.clz32(bytes >> SMALLEST_CLASS_BITS), claim].join(SEPARATOR);
  }

  prove(peer: Requester, id: string): string {
    this.#owners.set(peer, id);
    return id;
  }
}

export function isOneMinion(account: string): boolean {
  return !account.includes(SEPARATOR);
}
