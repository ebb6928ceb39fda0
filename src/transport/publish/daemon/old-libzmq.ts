// Under ZMTP 2.0, libzmq 4.3.4 never cancels its handshake timer, and so hangs up 30 s after it has connected. Under
// ZMTP 3 it stays, but gives only the length of its name. So such a subscriber is greeted as 3 when it comes back.

const HANG_UP = { afterMs: 30_000, toleranceMs: 200, timesToBeSure: 2 };
/** Minions come back within 11 s, or within a minute where a site has raised `recon_max`. */
const RETURN_MS = 65_000;
const MAX_NAMES = 100_000;

interface Closable {
  close(reason: "misnamed"): void;
}

/** `name` is undefined once two subscribers could be meant. */
interface Expected {
  name: string | undefined;
  until: number;
}

/** Recognises subscribers with that fault, and tells them by address and length of name when they come back. */
export class OldLibzmq<Peer extends Closable> {
  readonly #hangUps = new Map<string, number>();
  /** Soonest to expire first. */
  readonly #expected = new Map<string, Expected>();
  /** The open connections whose names were inferred. */
  readonly #inferred = new Map<string, Peer>();

  /** For a ZMTP 2.0 connection that its peer has closed. */
  noteHangUp(name: string, address: string, livedMs: number, now: number): void {
    const lateMs = livedMs - HANG_UP.afterMs;
    if (lateMs > HANG_UP.toleranceMs) this.#hangUps.delete(name);
    if (Math.abs(lateMs) > HANG_UP.toleranceMs) return;
    if (this.#hangUps.size >= MAX_NAMES) this.#hangUps.clear();
    const times = (this.#hangUps.get(name) ?? 0) + 1;
    this.#hangUps.set(name, times);
    if (times < HANG_UP.timesToBeSure) return;

    this.#expire(now);
    const key = `${address} ${Buffer.byteLength(name)}`;
    const isAmbiguous = this.#expected.has(key) && this.#expected.get(key)?.name !== name;
    this.#expected.delete(key);
    this.#expected.set(key, { name: isAmbiguous ? undefined : name, until: now + RETURN_MS });
  }

  /** Undefined for a peer that is to be greeted as 2.0. */
  recognise(peer: Peer, address: string, nameBytes: number, now: number): { name: string | undefined } | undefined {
    this.#expire(now);
    const expected = this.#expected.get(`${address} ${nameBytes}`);
    // With two here at once, the first may have been given the other's name.
    if (expected?.name !== undefined && this.disprove(expected.name)) expected.name = undefined;
    if (expected?.name !== undefined) this.#inferred.set(expected.name, peer);
    return expected;
  }

  /** Closes the connection that was taken for this name, if there is one, so that it has to say who it is. */
  disprove(name: string): boolean {
    const peer = this.#inferred.get(name);
    this.#inferred.delete(name);
    peer?.close("misnamed");
    return peer !== undefined;
  }

  noteClose(peer: Peer, name: string): void {
    if (this.#inferred.get(name) === peer) this.#inferred.delete(name);
  }

  #expire(now: number): void {
    for (const [key, { until }] of this.#expected) {
      if (until > now) return;
      this.#expected.delete(key);
    }
  }
}
