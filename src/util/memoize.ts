import { LRUCache } from "lru-cache";

const MAX_ENTRIES = 512;
const MAX_KEY_LENGTH = 4096;

/** Remembers what `make` gave for recent texts. Bounded, because minions choose some of the texts. */
export function memoize<Result>(make: (text: string) => Result): (text: string) => Result {
  // Boxed, since lru-cache cannot hold `undefined`.
  const memoMethod = (text: string) => ({ result: make(text) });
  const short = new LRUCache({ max: MAX_ENTRIES, memoMethod });
  const long = new LRUCache({ max: 1, memoMethod });
  return (text) => (text.length > MAX_KEY_LENGTH ? long : short).memo(text).result;
}
