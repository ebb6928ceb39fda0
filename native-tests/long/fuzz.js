// Tries the parsers on many more cases than CI has time for.
// Usage: node native-tests/long/fuzz.js [seed] [cases for each property]
import fc from "fast-check";
import t from "tap";
import { MIB, peakMemoryBytes } from "../security/helpers.js";
import { PARSER_PROPERTIES } from "../security/parser-properties.js";

const [seed = 1, numRuns = 50_000] = process.argv.slice(2).map(Number);
t.setTimeout(0);

for (const [name, property] of Object.entries(PARSER_PROPERTIES)) {
  t.test(name, { timeout: 0 }, async (t) => t.doesNotThrow(() => fc.assert(property, { seed, numRuns })));
}

t.test("no case made a parser take much memory", async (t) => {
  const peakMib = Math.round(peakMemoryBytes(process.pid) / MIB);
  t.ok(peakMib < 512, `${peakMib} MiB at most`);
});
