// The rows of the comparison, in the order in which they run. `measure` gives `{value}` in the row's unit, and for
// work that minions do also the details from meter.js. `cached` says what Brine answers from memory once it is warm.
// A row with a `setup` runs on the tree, as tree.js configures it, and the others on Salt's defaults.
import assert from "node:assert/strict";
import { pack } from "../../dist/wire/codec.js";
import { eventually } from "../../harness/eventually.js";
import { REPORT_FUNCTION, writePillar, writeServedFile, writeSmallFiles } from "./content.js";
import { measure, memoryMiB, percentile, repeat, settle } from "./meter.js";

const STARTS = 3;
const LATER_SIGN_INS = 2;
const RETURN_ROUNDS = 2;
/** The same for any fleet, since Node takes a few thousand requests to compile the code that serves them. */
const SMALL_FETCHES = { warmUp: 2000, measured: 3000 };
const CLIENT_RUNS = 3;
const LARGE_FILE = { megabytes: 50, minions: 4 };
/** A pillar costs a stock master many times what a return does, so these rows ask for fewer than the others. */
const PILLARS = { warmUp: 20, measured: 150, atOnce: 50 };
const TREE = { pillars: { warmUp: 10, measured: 20 }, highstates: { warmUp: 5, measured: 10 }, atOnce: 10 };
const PILLAR_REQUEST = [pack({ cmd: "_pillar" })];
const PILLAR_CACHES = "Compiled templates, parsed YAML";
const TREE_CACHES = `${PILLAR_CACHES}, gpg's results`;

async function cpuPerOperation(trial, work, unitsPerOperation = 1) {
  const details = await measure(await trial.master(), await trial.fleet(), work);
  const units = details.operations * unitsPerOperation;
  const [value, mainThreadMs, generatorMs] = [details.cpuMs, details.mainThreadMs, details.generatorMs].map(
    (ms) => ms / units,
  );
  return { value, details: { ...details, mainThreadMs, generatorMs } };
}

async function memoryRow(trial) {
  await settle(await trial.master());
  return { value: memoryMiB(await trial.master()) };
}

async function returnRow(trial, fun) {
  const [fleet, pinger] = [await trial.signedInFleet(), await trial.pinger()];
  return cpuPerOperation(trial, () => repeat(RETURN_ROUNDS, () => pinger.pingAndCheck(fleet, { fun })));
}

async function smallFileRow(trial, files) {
  const fleet = await trial.signedInFleet();
  const fetch = (count) => repeat(Math.ceil(count / fleet.size), () => fleet.call("fetch", { files }));
  await fleet.call("fetch", { files, count: files.length, atOnce: 1 });
  await fetch(SMALL_FETCHES.warmUp);
  return cpuPerOperation(trial, () => fetch(SMALL_FETCHES.measured));
}

/** A third of the minions warm the master up. The others are measured, so their own files are new to it. */
async function treeRow(trial, requests, { warmUp, measured }) {
  const fleet = await trial.signedInFleet();
  const replay = (requests, first, count) => fleet.call("replay", { requests, first, count, atOnce: TREE.atOnce });
  const first = Math.floor(fleet.size / 3);
  await replay(requests, 0, Math.min(warmUp, first || 1));
  await trial.warmWorkers(() => replay(PILLAR_REQUEST, 0, first || 1));
  await fleet.call("takeAnswers");
  const count = Math.min(measured, fleet.size - first);
  const result = await cpuPerOperation(trial, () =>
    repeat(Math.ceil(measured / count), () => replay(requests, first, count)),
  );
  return { ...result, answers: new Map(await fleet.call("takeAnswers")) };
}

const treePillarRow = (trial) => treeRow(trial, PILLAR_REQUEST, TREE.pillars);
const highstateRow = (trial) => treeRow(trial, trial.tree.highstate, TREE.highstates);

async function pillarRow(trial, form) {
  const fleet = await trial.signedInFleet();
  const ask = (minions) => fleet.call("pillar", { form, share: minions / fleet.size, atOnce: PILLARS.atOnce });
  writePillar(trial.site, form);
  // A master may take a moment to notice the new files.
  await eventually(() => ask(PILLARS.warmUp), { what: `the ${form} pillar` });
  if (form === "jinja") await trial.warmWorkers(() => ask(PILLARS.atOnce));
  return cpuPerOperation(trial, () => ask(PILLARS.measured));
}

export const ROWS = {
  start: {
    title: "Start to first answer",
    unit: "s",
    measure: async (trial) => ({ value: percentile(await repeat(STARTS, () => trial.timeStart()), 0.5) / 1000 }),
  },
  idle: {
    title: "Idle memory, no worker started",
    unit: "MiB",
    measure: memoryRow,
  },
  "sign-in": {
    title: "First sign-in, all at once, on a master just started",
    unit: "ms CPU",
    async measure(trial) {
      // A master that saw the keys arrive would still be taking them in.
      await trial.fleet();
      await trial.timeStart();
      await settle(await trial.master());
      return cpuPerOperation(trial, () => trial.signIn());
    },
  },
  "later-sign-in": {
    title: "Later sign-in, as after a rotation",
    unit: "ms CPU",
    async measure(trial) {
      const fleet = await trial.signedInFleet();
      return cpuPerOperation(trial, () => repeat(LATER_SIGN_INS, () => fleet.call("signInAnew")));
    },
  },
  return: {
    title: "`test.ping` return: stored, on the bus, acknowledged",
    unit: "ms CPU",
    measure: (trial) => returnRow(trial, "test.ping"),
  },
  "own-return": {
    title: "A return of 1 kB that differs for each minion",
    unit: "ms CPU",
    measure: (trial) => returnRow(trial, REPORT_FUNCTION),
  },
  "small-file": {
    title: "Small file from roots (hash and two reads)",
    unit: "ms CPU",
    cached: "The hash",
    measure: (trial) => smallFileRow(trial, writeSmallFiles(trial.site)),
  },
  "large-file": {
    title: "Large file, per MB",
    cached: "The hash",
    unit: "ms CPU",
    async measure(trial) {
      const fleet = await trial.signedInFleet();
      const files = [writeServedFile(trial.site, "large", LARGE_FILE.megabytes * 1e6)];
      const fetch = () => fleet.call("fetch", { files, share: LARGE_FILE.minions / fleet.size });
      return cpuPerOperation(trial, fetch, LARGE_FILE.megabytes);
    },
  },
  "plain-pillar": {
    title: "Pillar of plain YAML, the same for all",
    cached: "The whole pillar",
    unit: "ms CPU",
    measure: (trial) => pillarRow(trial, "plain"),
  },
  "jinja-pillar": {
    title: "The same pillar in Jinja, through a worker",
    cached: PILLAR_CACHES,
    unit: "ms CPU",
    measure: (trial) => pillarRow(trial, "jinja"),
  },
  client: {
    title: "`brine m1 test.ping` against `salt`, one real minion",
    unit: "s",
    async measure(trial) {
      trial.dismissFleet();
      const master = await trial.master();
      await trial.site.startMinion("m1");
      const timePing = async () => {
        await settle(master);
        const startedAt = performance.now();
        const { code, stdout } = await trial.contender.runClient(trial.site, ["m1", "test.ping"]);
        assert.deepEqual({ code, stdout }, { code: 0, stdout: "m1:\n    True\n" });
        return performance.now() - startedAt;
      };
      await timePing();
      return { value: percentile(await repeat(CLIENT_RUNS, timePing), 0.5) / 1000 };
    },
  },
  "tree-pillar": {
    title: "The tree's pillar",
    unit: "ms CPU",
    cached: TREE_CACHES,
    setup: "roots",
    measure: treePillarRow,
  },
  highstate: {
    title: "A warm highstate of the tree, from roots",
    unit: "ms CPU",
    cached: "As for the tree's pillar; file lists and hashes",
    setup: "roots",
    needsHighstate: true,
    measure: highstateRow,
  },
  "busy-memory": {
    title: "Memory with the tree and all workers running",
    unit: "MiB",
    setup: "roots",
    async measure(trial) {
      if (!trial.hasSignedIn) await treePillarRow(trial);
      return memoryRow(trial);
    },
  },
  "git-highstate": {
    title: "A warm highstate of the tree, from gitfs",
    unit: "ms CPU",
    cached: "As for the tree's pillar; every reply from git",
    setup: "gitfs",
    needsHighstate: true,
    measure: highstateRow,
  },
  "git-file": {
    title: "Small file from gitfs (hash and two reads)",
    unit: "ms CPU",
    cached: "Every reply",
    setup: "gitfs",
    measure: (trial) => smallFileRow(trial, trial.tree.smallFiles),
  },
  "git-pillar": {
    title: "The tree's pillar, from git_pillar",
    unit: "ms CPU",
    cached: TREE_CACHES,
    setup: "git_pillar",
    measure: treePillarRow,
  },
};
