// The rows of the comparison, in the order in which they run. `measure` gives `{value}` in the row's unit, and for
// work that minions do also the details from meter.js. `target` is how many times less Brine should need.
import assert from "node:assert/strict";
import { eventually } from "../../harness/eventually.js";
import { writePillar, writeServedFile, writeSmallFiles } from "./content.js";
import { measure, memoryMiB, percentile, repeat, settle } from "./meter.js";

const STARTS = 3;
const PING_ROUNDS = 5;
const SMALL_FILE_ROUNDS = 3;
const CLIENT_RUNS = 5;
const LARGE_FILE = { megabytes: 50, minions: 4 };
/** A pillar costs a stock master many times what a return does, so these rows ask for fewer than the others. */
const PILLARS = { warmUp: 20, measured: 300, atOnce: 50 };

async function cpuPerOperation(trial, work, unitsPerOperation = 1) {
  const details = await measure(await trial.master(), await trial.fleet(), work);
  const units = details.operations * unitsPerOperation;
  return { value: details.cpuMs / units, details: { ...details, generatorMs: details.generatorMs / units } };
}

async function pillarRow(trial, form) {
  const fleet = await trial.signedInFleet();
  const ask = (minions) => fleet.call("pillar", { form, share: minions / fleet.size, atOnce: PILLARS.atOnce });
  writePillar(trial.site, form);
  // A master may take a moment to notice the new files.
  await eventually(() => ask(PILLARS.warmUp), { what: `the ${form} pillar` });
  return cpuPerOperation(trial, () => ask(PILLARS.measured));
}

export const ROWS = {
  start: {
    title: "Start to first answer",
    unit: "s",
    target: 3,
    measure: async (trial) => ({ value: percentile(await repeat(STARTS, () => trial.timeStart()), 0.5) / 1000 }),
  },
  idle: {
    title: "Idle memory, no worker started",
    unit: "MiB",
    target: 3,
    async measure(trial) {
      await settle(await trial.master());
      return { value: memoryMiB(await trial.master()) };
    },
  },
  "sign-in": {
    title: "Sign-in, all at once",
    unit: "ms CPU",
    target: 3.5,
    measure: (trial) => cpuPerOperation(trial, () => trial.signIn()),
  },
  return: {
    title: "`test.ping` return: stored, on the bus, acknowledged",
    unit: "ms CPU",
    target: 12,
    async measure(trial) {
      const [fleet, pinger] = [await trial.signedInFleet(), await trial.pinger()];
      await fleet.subscribe();
      await pinger.untilAllAnswer(fleet);
      return cpuPerOperation(trial, () => repeat(PING_ROUNDS, () => pinger.pingAndCheck(fleet)));
    },
  },
  "small-file": {
    title: "Small file (hash and two reads)",
    unit: "ms CPU",
    target: 6,
    async measure(trial) {
      const [fleet, files] = [await trial.signedInFleet(), writeSmallFiles(trial.site)];
      await fleet.call("fetch", { files });
      return cpuPerOperation(trial, () => repeat(SMALL_FILE_ROUNDS, () => fleet.call("fetch", { files })));
    },
  },
  "large-file": {
    title: "Large file, per MB",
    unit: "ms CPU",
    target: 2,
    async measure(trial) {
      const fleet = await trial.signedInFleet();
      const files = [writeServedFile(trial.site, "large", LARGE_FILE.megabytes * 1e6)];
      const fetch = () => fleet.call("fetch", { files, share: LARGE_FILE.minions / fleet.size });
      return cpuPerOperation(trial, fetch, LARGE_FILE.megabytes);
    },
  },
  "plain-pillar": {
    title: "Pillar of plain YAML",
    unit: "ms CPU",
    target: 15,
    measure: (trial) => pillarRow(trial, "plain"),
  },
  "jinja-pillar": {
    title: "The same pillar in Jinja, through a worker",
    unit: "ms CPU",
    target: 1,
    measure: (trial) => pillarRow(trial, "jinja"),
  },
  client: {
    title: "`brine m1 test.ping` against `salt`, one real minion",
    unit: "s",
    target: 3,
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
};
