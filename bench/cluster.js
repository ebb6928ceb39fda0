// npm run bench:cluster: what the same fleet costs each of three members, beside a lone master.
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

async function runLoads(site, fleet, programs, untilSubscribed) {
  const signIn = await cost(programs, async () => {
    const signInsMs = await fleet.call("signIn");
    const pillarsMs = await fleet.call("pillar", { form: "plain" });
    return signInsMs.map((ms, index) => ms + pillarsMs[index]);
  });
  await fleet.call("subscribe");
  await untilSubscribed();
  const pinger = await Pinger.connect(site);
  await pinger.untilAllAnswer(fleet);
  const ping = await cost(programs, () => pinger.pingAndCheck(fleet));
  // A master writes its profile as it stops.
  if (options.profile) await Promise.all(programs.masters.map((master) => master.stop()));
  return { "`test.ping` return": ping, "Sign-in and pillar": signIn };
}

async function alone() {
  const site = await benchSite();
  try {
    writePillar(site, "plain");
    const fleet = await Fleet.create(site, options.minions, PATIENT);
    const masters = [await site.startBrine(launch)];
    return await runLoads(site, fleet, { masters, others: [] }, () => fleet.untilConnected());
  } finally {
    await site.close();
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
    return await runLoads(first, fleet, { masters, others }, () => cluster.settled({ subscribers: fleet.size }));
  } finally {
    await cluster.close();
  }
}

const [lone, three] = [await alone(), await clustered()];
const rows = Object.entries(lone).map(([load, one]) => {
  const both = (name) => `${figure(one[name])} and ${figure(three[load][name])}`;
  return [load, both("mainThread"), (three[load].mainThread / one.mainThread).toFixed(2), both("inAll"), both("p99")];
});
console.log(`CPU in ms for each of ${figure(options.minions)} simulated minions: one master, and three members.\n`);
console.log(markdownTable(["Load", "Busiest main thread", "Ratio", "All programs", "p99 until answered, ms"], rows));
console.log(machineLine());
