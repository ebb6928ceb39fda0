// npm run bench:capacity: the largest fleets that fit this machine, on one master or on a cluster.
import { program } from "commander";
import { connectionLimit } from "../dist/os/descriptors.js";
import { createCluster } from "../harness/cluster.js";
import { eventually } from "../harness/eventually.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite, brineOptions, publisherFaults } from "./lib/masters.js";
import { cpuMsOf, mainThreadMsOf, memoryMiB, sampleEvery, settle, sum } from "./lib/meter.js";
import { Checklist, count, figure, progress } from "./lib/report.js";

/** For callers, probes and the watchdog. */
const SPARE_CONNECTIONS = 200;
/** For each generator. The members, NATS and the minions all share this machine's cores. */
const PACED_SIGN_INS = 40;
const PING_TIMEOUT_MS = 120_000;
const JOIN_TIMEOUT_MS = 900_000;

const options = program
  .name("npm run bench:capacity --")
  .description("Signs a very large fleet in, pings it, and prints Markdown.")
  .option("--minions <count>", "simulated minions; by default as many as the descriptor limit allows one master", count)
  .option("--cluster", "spread them over three members, and pace their sign-ins")
  .option("--profile <dir>", "write CPU profiles of Brine there; it slows Brine down")
  .parse()
  .opts();
const size = options.minions ?? connectionLimit() - SPARE_CONNECTIONS;
const launch = { ...brineOptions({ profileDir: options.profile }), wait: false };
const checks = new Checklist();

async function startMaster(site) {
  await site.startBrine(launch);
  const isReady = async () => (await site.health("/readyz")).status === 200;
  await site.master.until(isReady, {
    what: "the master to load the keys",
    timeoutMs: JOIN_TIMEOUT_MS,
    intervalMs: 500,
  });
}

async function prepareSites() {
  if (!options.cluster) {
    const site = await benchSite();
    return { sites: [site], owner: site };
  }
  const cluster = await createCluster(undefined, { log_level: undefined });
  await cluster.startNats(3);
  return { sites: [await cluster.addMember(), await cluster.addMember(), await cluster.addMember()], owner: cluster };
}

/** Gives what `work` does, and its cost in words. */
async function costOf(masters, work) {
  await Promise.all(masters.map(settle));
  const read = () => [performance.now(), sum(masters.map(cpuMsOf)), ...masters.map(mainThreadMsOf)];
  const before = read();
  const result = await work();
  const [wallMs, cpuMs, ...mainThreads] = read().map((value, index) => value - before[index]);
  const each = `${figure(cpuMs / size)} ms of the masters' CPU, ${figure(Math.max(...mainThreads) / size)} of one main thread`;
  return [result, `${figure(wallMs / 1000)} s; for each minion ${each}`];
}

async function run(sites, owner) {
  progress(`making ${figure(size)} minions`);
  const fleet = await Fleet.createLean(sites, size);
  const [first, ...others] = sites;
  await startMaster(first);
  await Promise.all(others.map(startMaster));
  if (options.cluster) await owner.settled();
  const masters = sites.map(({ master }) => master);
  const stopWeighing = sampleEvery(3000, () => ({
    master: Math.max(...masters.map(memoryMiB)),
    generators: sum(fleet.pids.map((pid) => memoryMiB({ pid }))),
  }));

  progress("signing in");
  const [signInFailure, signInCost] = await costOf(masters, () =>
    fleet.call("signIn", { atOnce: options.cluster && PACED_SIGN_INS }).then(
      () => undefined,
      ({ message }) => message,
    ),
  );
  const mostTries = (await fleet.call("signIns")).reduce((most, tries) => Math.max(most, tries));
  checks.add(
    `All ${figure(size)} sign in, ${options.cluster ? "paced" : "at once"}`,
    signInFailure === undefined,
    signInFailure ?? `${signInCost}; at most ${mostTries} tries`,
  );
  if (signInFailure !== undefined) return;

  await fleet.call("subscribe");
  const subscribers = async () => sum(await Promise.all(sites.map((site) => site.metric("brine_subscribers"))));
  await eventually(async () => (await subscribers()) >= size, { what: "all minions to subscribe", intervalMs: 500 });
  progress("pinging");
  const pinger = await Pinger.connect(first);
  const [{ answered }, pingCost] = await costOf(masters, () => pinger.ping({ timeoutMs: PING_TIMEOUT_MS }));
  checks.add("A ping is answered by all", answered.size === size, `${figure(answered.size)} returns in ${pingCost}`);

  const faults = [...masters.flatMap(publisherFaults), ...(await fleet.call("errors"))];
  const weights = await stopWeighing();
  const peak = (part) => figure(Math.max(...weights.map((weight) => weight[part])));
  checks.add(
    "No minion and no watchdog meets a fault",
    faults.length === 0,
    `${[`${faults.length} faults`, ...faults.slice(0, 1)].join(": ")}; a master peaks at ${peak("master")} MiB PSS, the generators at ${peak("generators")}`,
  );
  if (options.profile) await Promise.all(masters.map((master) => master.stop()));
}

const { sites, owner } = await prepareSites();
try {
  await run(sites, owner);
} finally {
  checks.print();
  await owner.close({ showOutput: Boolean(process.exitCode) });
}
