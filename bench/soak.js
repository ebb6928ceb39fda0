// npm run bench:soak: long runs in which memory and descriptors must level off, and no job may go missing.
import { setTimeout as sleep } from "node:timers/promises";
import { Option, program } from "commander";
import { eventually } from "../harness/eventually.js";
import { signal } from "../harness/process-tree.js";
import { runOrThrow } from "../harness/processes.js";
import { brineProgram } from "../harness/salt-releases.js";
import { writePillar, writeSmallFiles } from "./lib/content.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite, brineOptions, publisherFaults } from "./lib/masters.js";
import { descriptorCount, memoryMiB, sampleEvery, sum } from "./lib/meter.js";
import { Checklist, count, figure, positiveNumber, progress } from "./lib/report.js";

const ALLOWED_GROWTH = 1.1;
const RECONNECT_ROUNDS = 20;
const JOB_TIMEOUT_MS = 45_000;
const MIXED = { pauseMs: 200, stepsBetweenDisturbances: 15, busyShare: 0.1, churnShare: 0.2 };

const options = program
  .name("npm run bench:soak --")
  .description("Runs Brine for a long time under simulated minions, and prints Markdown.")
  .addOption(new Option("--only <run>", "one of the two runs").choices(["pings", "mixed"]))
  .option("--minions <count>", "simulated minions", count, 250)
  .option("--pings <count>", "length of the run of pings and reconnects", count, 2000)
  .option("--minutes <number>", "length of the mixed run", positiveNumber, 20)
  .parse()
  .opts();
const checks = new Checklist();

/** Sorts each job into one of three outcomes, of which the last must not occur. */
class Ledger {
  counts = { answered: 0, reported: 0, lost: 0 };

  constructor(pinger, fleet) {
    Object.assign(this, { pinger, fleet });
  }

  async ping() {
    const { jid, answered, undelivered } = await this.pinger.ping({ timeoutMs: JOB_TIMEOUT_MS });
    const outcome = answered.size === this.fleet.size ? "answered" : undelivered ? "reported" : "lost";
    if (outcome !== "answered") progress(`job ${jid}: ${answered.size} returns, ${undelivered ?? "no report"}`);
    this.counts[outcome] += 1;
    await this.fleet.call("takeLatencies", { jid });
  }
}

async function pingsAndReconnects({ fleet, ledger }) {
  for (let round = 0, sent = 0; round < RECONNECT_ROUNDS; round++) {
    for (; sent < (options.pings * (round + 1)) / RECONNECT_ROUNDS; sent++) await ledger.ping();
    await fleet.call("reconnect");
    progress(`${sent} pings`);
  }
  return { summary: `${RECONNECT_ROUNDS} rounds of reconnects`, kills: 0 };
}

/** Each sends a job as soon after the disturbance as a minion can be expected to receive one. */
const DISTURBANCES = {
  async "rounds of churn"({ fleet, ledger }) {
    await fleet.call("reconnect", { share: MIXED.churnShare });
    await ledger.ping();
  },

  async rotations({ site, fleet, ledger }) {
    const signInsBefore = await fleet.totalSignIns();
    // Only the removal of a minion that has the AES key rotates it.
    (await site.startSimulated("retired", { subscribe: false })).stop();
    const [node, brineKey] = brineProgram("brine-key");
    await runOrThrow(node, [brineKey, "-c", site.configDir, "-y", "-d", "retired"]);
    const allHaveTheNewKey = async () => {
      await ledger.ping();
      return (await fleet.totalSignIns()) >= signInsBefore + fleet.size;
    };
    await eventually(allHaveTheNewKey, { what: "a rotation", timeoutMs: 180_000, intervalMs: 1000 });
  },

  async "publisher kills"({ site, ledger }, turn) {
    signal(site.master.descendants(/publish-daemon/)[0], turn % 2 === 0 ? "SIGKILL" : "SIGSTOP");
    await ledger.ping();
    await ledger.fleet.untilConnected();
  },
};

async function mixed(run) {
  const files = writeSmallFiles(run.site);
  const done = Object.fromEntries(Object.keys(DISTURBANCES).map((name) => [name, 0]));
  const endAt = Date.now() + options.minutes * 60_000;
  while (Date.now() < endAt) {
    for (const [name, disturb] of Object.entries(DISTURBANCES)) {
      for (let step = 0; step < MIXED.stepsBetweenDisturbances; step++) {
        const share = MIXED.busyShare;
        const requests = [
          run.fleet.call("pillar", { form: "plain", share }),
          run.fleet.call("fetch", { files, share }),
        ];
        await Promise.all([run.ledger.ping(), ...requests, sleep(MIXED.pauseMs)]);
      }
      await disturb(run, done[name]++);
    }
    progress(JSON.stringify({ ...done, ...run.ledger.counts }));
  }
  const summary = Object.entries(done).map(([name, times]) => `${times} ${name}`);
  return { summary: summary.join(", "), kills: done["publisher kills"] };
}

function checkLevel(title, samples, unit) {
  const quarters = [0, 1, 2, 3].map((quarter) => {
    const part = samples.filter((_, index) => Math.floor((index * 4) / samples.length) === quarter);
    return sum(part) / part.length;
  });
  checks.add(
    `${title}: the last quarter is within 10% of the second`,
    quarters[3] <= quarters[1] * ALLOWED_GROWTH,
    `${quarters.map(figure).join(", ")} ${unit}`,
  );
}

async function soak(title, drive) {
  // With Salt's retention of a day, the returns of the first run would fill 4 GB.
  const site = await benchSite({ keep_jobs_seconds: 60 });
  writePillar(site, "plain");
  const master = await site.startBrine(brineOptions());
  const fleet = await Fleet.create(site, options.minions, { watchConnection: true });
  const ledger = new Ledger(await Pinger.connect(site), fleet);
  await fleet.call("reconnect");
  const stopSampling = sampleEvery(500, () => [memoryMiB(master), descriptorCount(master)]);
  const { summary, kills } = await drive({ site, fleet, ledger });
  const samples = await stopSampling();

  const { answered, reported, lost } = ledger.counts;
  checks.add(
    `${title}: every job is answered by all ${fleet.size} minions, or reported undelivered after a kill`,
    lost === 0 && reported <= kills,
    `${figure(answered)} answered, ${reported} reported, ${lost} lost; ${summary}`,
  );
  checkLevel(
    `${title}, memory`,
    samples.map(([memory]) => memory),
    "MiB",
  );
  checkLevel(
    `${title}, descriptors`,
    samples.map(([, descriptors]) => descriptors),
    "open",
  );
  const [alarms, errors] = [publisherFaults(master).length, await fleet.call("errors")];
  checks.add(`${title}: the watchdog acts once for each kill`, alarms === kills, `${alarms} alarms, ${kills} kills`);
  checks.add(`${title}: no minion meets a fault`, errors.length === 0, `${errors.length} ${errors[0] ?? "faults"}`);
  await site.close({ showOutput: Boolean(process.exitCode) });
}

try {
  if (options.only !== "mixed") await soak("Pings", pingsAndReconnects);
  if (options.only !== "pings") await soak("Mixed", mixed);
} finally {
  checks.print();
}
