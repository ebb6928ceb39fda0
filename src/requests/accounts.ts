import type { Requester } from "../transport/request/connection.js";

/** No minion's id holds this. */
const SEPARATOR = "/";
const SMALLEST_CLASS_BITS = 12;

/** Names the account that a request takes its turn under. Only a proof puts it on a minion's own. */
export class Accounts {
  readonly #owners = new WeakMap<Requester, string>();

  /**
   * That of the minion that the connection has proved to be. Otherwise the sender is unknown, and a whole fleet may share
   * its address, so requests of another size, or with another `claim`, at least do not wait in one line.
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
