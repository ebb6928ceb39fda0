// npm run bench:cluster: what the same fleet costs each of three members, beside one master and three apart.
import { program } from "commander";
import { createCluster } from "../harness/cluster.js";
import { writePillar } from "./lib/content.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite, brineOptions } from "./lib/masters.js";
import { cpuMsOf, mainThreadMsOf, percentile, repeat, settle, sum } from "./lib/meter.js";
import { count, figure, machineLine, markdownTable } from "./lib/report.js";

const PATIENT = { signInTimeoutMs: 600_000, requestTimeoutMs: 600_000, returnTimeoutMs: 600_000 };

const options = program
  .name("npm run bench:cluster --")
  .description("Runs a fleet against one master and against a cluster, and prints Markdown.")
  .option("--minions <count>", "simulated minions", count, 3000)
  .option("--rounds <count>", "measured rounds of each load, after half as many to warm up", count, 10)
  .option("--profile <dir>", "write the masters' CPU profiles there")
  .parse()
  .opts();
const launch = brineOptions({ profileDir: options.profile });

/** CPU in ms for each minion and round. `round` gives each minion's latency. */
async function cost({ masters, others }, round) {
  const read = async () => {
    await Promise.all(masters.map(settle));
    return [sum([...masters, ...others].map(cpuMsOf)), ...masters.map(mainThreadMsOf)];
  };
  await repeat(Math.ceil(options.rounds / 2), round);
  const before = await read();
  const latenciesMs = await repeat(options.rounds, round);
  const [inAll, ...mainThreads] = (await read()).map((ms, index) => (ms - before[index]) / latenciesMs.length);
  return { inAll, mainThread: Math.max(...mainThreads), p99: percentile(latenciesMs, 0.99) };
}

/** Each of `groups` is a fleet, the site that publishes to it, and how to wait for its subscriptions. */
async function runLoads(groups, programs) {
  const inAll = async (work) => (await Promise.all(groups.map(work))).flat();
  const signIn = await cost(programs, async () => {
    const signInsMs = await inAll(({ fleet }) => fleet.call("signIn"));
    const pillarsMs = await inAll(({ fleet }) => fleet.call("pillar", { form: "plain" }));
    return signInsMs.map((ms, index) => ms + pillarsMs[index]);
  });
  const pingers = await inAll(async ({ site, fleet, untilSubscribed }) => {
    await fleet.call("subscribe");
    await untilSubscribed();
    const pinger = await Pinger.connect(site);
    await pinger.untilAllAnswer(fleet);
    return pinger;
  });
  const ping = await cost(programs, () => inAll(({ fleet }, index) => pingers[index].pingAndCheck(fleet)));
  // A master writes its profile as it stops.
  if (options.profile) await Promise.all(programs.masters.map((master) => master.stop()));
  return { "`test.ping` return": ping, "Sign-in and pillar": signIn };
}

/** Masters that share nothing, each with its part of the fleet. Three of them are the least that a cluster could cost. */
async function apart(masterCount) {
  const [groups, masters] = [[], []];
  const sites = await Promise.all(Array.from({ length: masterCount }, () => benchSite()));
  try {
    for (const site of sites) {
      writePillar(site, "plain");
      const fleet = await Fleet.create(site, Math.ceil(options.minions / masterCount), PATIENT);
      masters.push(await site.startBrine(launch));
      groups.push({ site, fleet, untilSubscribed: () => fleet.untilConnected() });
    }
    return await runLoads(groups, { masters, others: [] });
  } finally {
    for (const site of sites) await site.close();
  }
}

async function clustered() {
  const cluster = await createCluster(undefined, { log_level: undefined });
  try {
    writePillar(cluster.front, "plain");
    await cluster.startNats(3);
    const [first, ...rest] = [await cluster.addMember(), await cluster.addMember(), await cluster.addMember()];
    const fleet = await Fleet.create(first, options.minions, PATIENT);
    const masters = [
      await first.startBrine(launch),
      ...(await Promise.all(rest.map((site) => site.startBrine(launch)))),
    ];
    await cluster.settled();
    await cluster.startBalancer();
    const others = [...cluster.nats.map((server) => server.program), cluster.balancer];
    const untilSubscribed = () => cluster.settled({ subscribers: fleet.size });
    return await runLoads([{ site: first, fleet, untilSubscribed }], { masters, others });
  } finally {
    await cluster.close();
  }
}

const lone = await apart(1);
const setups = { "One master": lone, "Three members": await clustered(), "Three masters apart": await apart(3) };
const rows = Object.keys(lone).flatMap((load) =>
  Object.entries(setups).map(([setup, { [load]: each }]) => {
    const ratio = (each.mainThread / lone[load].mainThread).toFixed(2);
    return [load, setup, figure(each.mainThread), ratio, figure(each.inAll), figure(each.p99)];
  }),
);
const columns = ["Load", "On", "Busiest main thread", "Ratio", "All programs", "p99 until answered, ms"];
console.log(`CPU in ms for each of ${figure(options.minions)} simulated minions.\n`);
console.log(markdownTable(columns, rows));
console.log(machineLine());
