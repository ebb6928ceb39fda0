// Tries the caches of the workers and of gitfs on every release, with many more random trees than CI has time for.
// Usage: node native-tests/long/worker-caches.js [seed] [trees]
import fc from "fast-check";
import t from "tap";
import { NEWEST, RELEASES } from "../../harness/salt-releases.js";
import { checkChangedOptions, checkGitReplies, checkNothingKeptOnNewerSalt } from "../files/git-traps.js";
import { checkPillarCaches } from "../pillar/cache-traps.js";
import { compareWorkers, trees } from "../pillar/worker-trees.js";
import { tempDir } from "../support/index.js";

const [seed = 1, numRuns = 400] = process.argv.slice(2).map(Number);

t.setTimeout(0);

for (const [index, release] of RELEASES.entries()) {
  t.test(`random trees on Salt ${release}`, async (t) => {
    const samples = fc.sample(trees, { seed: seed * RELEASES.length + index, numRuns });
    const { wrong, pillars } = await compareWorkers(release, samples, tempDir(t));
    t.same(wrong, [], `${pillars.length} pillars, ${new Set(pillars).size} of them distinct`);
  });
  t.test(`pillar caches on Salt ${release}`, (t) => checkPillarCaches(t, release));
  t.test(`gitfs on Salt ${release}`, (t) => checkGitReplies(t, release, ["roots", "gitfs"]));
  t.test(`changed gitfs options on Salt ${release}`, (t) => checkChangedOptions(t, release));
}

t.test("gitfs through the git command", (t) =>
  checkGitReplies(t, NEWEST, ["roots", "gitfs"], { gitfs_provider: "gitcli" }),
);
t.test("gitfs on a release that is newer than those tested", (t) => checkNothingKeptOnNewerSalt(t, NEWEST));
