// `npm run drift`: lists how the newest release of each Salt series differs from what Brine knows.
import { join } from "node:path";
import { parseArgs } from "node:util";
import { NEWEST_TESTED } from "../../dist/workers/installed-salt.js";
import { findPython, installSalt } from "../../harness/install-salt.js";
import { runOrThrow } from "../../harness/processes.js";
import { SALT_DIR } from "../../harness/salt-releases.js";
import { differences, leftovers, readSalt } from "./compare.js";
import { brineKnowledge } from "./known.js";

const EXIT_DIFFERS = 1;
const EXIT_FAILED = 2;

const series = (release) => Number.parseInt(release, 10);

/** Of every series from the oldest supported one on. pip lists the newest first, and no release candidates. */
async function newestReleases() {
  const { stdout } = await runOrThrow(await findPython(), [
    "-m",
    "pip",
    "index",
    "versions",
    "--ignore-requires-python",
    "salt",
  ]);
  const all = /^Available versions: (.*)/m.exec(stdout)?.[1].split(", ") ?? [];
  const newest = all.filter(
    (release, index) => series(release) >= series(NEWEST_TESTED[0]) && series(release) !== series(all[index - 1]),
  );
  const missing = NEWEST_TESTED.map(series).filter((its) => !newest.map(series).includes(its));
  if (missing.length > 0) throw new Error(`pip lists no release of Salt ${missing.join(", ")}`);
  return newest.reverse();
}

function report(title, lines) {
  console.log([`${title}: ${lines.length || "none"}`, ...lines].join("\n  "));
  if (lines.length > 0) process.exitCode = EXIT_DIFFERS;
}

try {
  const { values, positionals } = parseArgs({ options: { dir: { type: "string" } }, allowPositionals: true });
  const dir = values.dir ?? SALT_DIR;
  const releases = positionals.length > 0 ? positionals : await newestReleases();
  await installSalt({ dir, releases });
  const brine = brineKnowledge();
  const salts = [];
  for (const release of releases) {
    const salt = await readSalt(join(dir, release, "bin/python"));
    const isNewSeries = !NEWEST_TESTED.map(series).includes(series(release));
    const title = `Differences in Salt ${release}${NEWEST_TESTED.includes(release) ? "" : ", which is not tested"}`;
    report(title, [...(isNewSeries ? [`series ${series(release)}`] : []), ...differences(salt, brine)]);
    salts.push(salt);
  }
  if (positionals.length === 0) report("Known to Brine, and gone from Salt", leftovers(salts, brine));
} catch (error) {
  console.error(`drift: ${error.message}`);
  process.exitCode = EXIT_FAILED;
}
