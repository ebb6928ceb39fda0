// Compares many more YAML documents and pillar trees with Salt than CI has time for.
// Usage: node native-tests/long/yaml-and-pillar.js [seed]
import fc from "fast-check";
import t from "tap";
import * as yaml from "../config/yaml-samples.js";
import * as pillar from "../pillar/pillar-trees.js";
import { NEWEST, tempDir } from "../support/index.js";

const seed = Number(process.argv[2] ?? 1);

for (const release of ["3006", NEWEST]) {
  t.test(`YAML against Salt ${release}`, async (t) => {
    const texts = fc.sample(fc.oneof(yaml.scalars, yaml.documents, yaml.documents), { seed, numRuns: 100_000 });
    const { read, leftToSalt, wrong } = await yaml.compareWithSalt(release, texts);
    t.same(wrong, [], `${read.length} read alike, ${leftToSalt.length} left to Salt`);
  });

  t.test(`pillar against Salt ${release}`, async (t) => {
    const trees = fc.sample(pillar.trees, { seed, numRuns: 1000 });
    const { same, notCompiled, wrong } = await pillar.compareWithSalt(release, trees, tempDir(t));
    t.same(wrong, [], `${same.length} compiled alike, ${notCompiled.length} not compiled`);
  });
}
