import fc from "fast-check";
import t from "tap";
import { PARSER_PROPERTIES } from "./parser-properties.js";

for (const [name, property] of Object.entries(PARSER_PROPERTIES)) {
  t.test(name, async (t) => t.doesNotThrow(() => fc.assert(property, { seed: 8, numRuns: 300 })));
}
