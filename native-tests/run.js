// `npm test`: installs the pinned Salt releases, then runs every *.test.js under this folder.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { installSalt } from "../harness/install-salt.js";
import { run } from "../harness/processes.js";
import { PROJECT_DIR } from "../harness/salt-releases.js";

const USAGE = `Usage: npm test -- [options] [part of a path ...]
  --jobs N    files to run at once (3)
  --long      run the files in long/ in their place, one at a time
  --verbose   print the output of files that pass, too
  --record    save the times in durations.json, which puts the longest files first`;
const TESTS_DIR = join(PROJECT_DIR, "native-tests");
const DURATIONS_FILE = join(TESTS_DIR, "durations.json");
const FILE_TIMEOUT_MS = { usual: 600_000, long: 3_600_000 };

function fail(message) {
  console.error(message);
  process.exit(1);
}

function readArguments() {
  try {
    const flag = { type: "boolean" };
    const options = { jobs: { type: "string", default: "3" }, long: flag, verbose: flag, record: flag };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    if (!/^[1-9]\d*$/.test(values.jobs)) throw new Error("--jobs takes a positive whole number");
    return { ...values, jobs: values.long ? 1 : Number(values.jobs), filters: positionals };
  } catch (error) {
    return fail(`${error.message}\n${USAGE}`);
  }
}

async function runFile(file) {
  const startedAt = performance.now();
  const args = [join(TESTS_DIR, file)];
  const timeoutMs = FILE_TIMEOUT_MS[long ? "long" : "usual"];
  const options = {
    cwd: PROJECT_DIR,
    env: { TAP_COLOR: "0", TAP_TIMEOUT: String(timeoutMs / 1000) },
    timeoutMs,
  };
  const { code, stdout, stderr } = await run(process.execPath, args, options).catch((error) => ({
    stdout: "",
    stderr: error.message,
  }));
  const seconds = (performance.now() - startedAt) / 1000;
  const skipped = stdout.match(/^\s*ok .* # SKIP\b/gm)?.length ?? 0;
  return { file, passed: code === 0, seconds, skipped, output: stdout + stderr };
}

const { jobs, long, verbose, record, filters } = readArguments();
const durations = JSON.parse(readFileSync(DURATIONS_FILE, "utf8"));
const expectedSeconds = (file) => durations[file] ?? Number.MAX_SAFE_INTEGER;
const isWanted = (file) => (long ? file.startsWith("long/") : file.endsWith(".test.js"));
const allFiles = readdirSync(TESTS_DIR, { recursive: true }).filter(isWanted);
const queue = allFiles
  .filter((file) => filters.length === 0 || filters.some((part) => join(TESTS_DIR, file).includes(part)))
  .sort((a, b) => expectedSeconds(b) - expectedSeconds(a) || a.localeCompare(b));
if (queue.length === 0) fail(`No test file matches ${filters.join(" or ")}.`);

try {
  await installSalt();
} catch (error) {
  if (process.env.CI === "true") fail(`Salt could not be installed, and CI=true requires it: ${error.message}`);
  console.log(`Salt could not be installed: ${error.message}\nThe tests that need real Salt will be skipped.\n`);
}

const startedAt = performance.now();
const results = [];
async function runFromQueue() {
  while (queue.length > 0) {
    const result = await runFile(queue.shift());
    results.push(result);
    if (verbose || !result.passed) console.log(result.output);
    const note = result.skipped > 0 ? ` (${result.skipped} skipped)` : "";
    console.log(`${result.passed ? "ok  " : "FAIL"} ${result.seconds.toFixed(1).padStart(6)} s  ${result.file}${note}`);
  }
}
await Promise.all(Array.from({ length: jobs }, runFromQueue));

if (record && !long) {
  for (const { file, seconds } of results) durations[file] = Math.ceil(seconds);
  const current = Object.fromEntries(allFiles.sort().map((file) => [file, durations[file]]));
  writeFileSync(DURATIONS_FILE, `${JSON.stringify(current, null, 2)}\n`);
}
const failed = results.filter(({ passed }) => !passed);
const skipped = results.reduce((sum, result) => sum + result.skipped, 0);
const totalSeconds = Math.round((performance.now() - startedAt) / 1000);
console.log();
if (skipped > 0) console.log(`${skipped} tests were skipped; --verbose gives the reasons.`);
for (const { file } of failed) console.log(`Failed: node native-tests/${file}`);
console.log(`Test files: ${results.length - failed.length} passed, ${failed.length} failed in ${totalSeconds} s`);
process.exitCode = failed.length > 0 ? 1 : 0;
