const MAX_ENTRIES = 512;
const MAX_KEY_LENGTH = 4096;

/**
 * Remembers what `make` gave for recent texts. Bounded, because minions choose some of the texts. It is no lru-cache
 * because it runs under `withTimeLimit`, which can stop it at any point and would leave that cache's lists half linked.
 */
export function memoize<Result>(make: (text: string) => Result): (text: string) => Result {
  const results = new Map<string, Result>();
  let latestLong: { text: string; result: Result } | undefined;
  return (text) => {
    if (text.length > MAX_KEY_LENGTH) {
      if (latestLong?.text !== text) latestLong = { text, result: make(text) };
      return latestLong.result;
    }
    const known = results.get(text);
    if (known !== undefined) return known;
    const result = make(text);
    if (results.size >= MAX_ENTRIES) results.clear();
    results.set(text, result);
    return result;
  };
}
