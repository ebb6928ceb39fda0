// npm run bench:cluster: what a return costs a cluster of three, beside a lone master.
import { program } from "commander";
import { createCluster } from "../harness/cluster.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite } from "./lib/masters.js";
import { cpuMsOf, percentile, repeat, settle, sum } from "./lib/meter.js";
import { count, figure, machineLine, markdownTable } from "./lib/report.js";

const ROUNDS = { warmUp: 5, measured: 20 };

const options = program
  .name("npm run bench:cluster --")
  .description("Pings a fleet through one master and through a cluster, and prints Markdown.")
  .option("--minions <count>", "simulated minions", count, 1000)
  .parse()
  .opts();

/** `groups` names the programs whose CPU is counted. */
async function returnCost(site, fleet, groups) {
  const pinger = await Pinger.connect(site);
  await pinger.untilAllAnswer(fleet);
  await repeat(ROUNDS.warmUp, () => pinger.pingAndCheck(fleet));
  const cpuNow = () => groups.map((programs) => sum(programs.map(cpuMsOf)));
  await settle(site.master);
  const before = cpuNow();
  const latenciesMs = await repeat(ROUNDS.measured, () => pinger.pingAndCheck(fleet));
  await settle(site.master);
  const cpuMs = cpuNow().map((ms, index) => (ms - before[index]) / latenciesMs.length);
  return [...cpuMs, sum(cpuMs), percentile(latenciesMs, 0.99)].map(figure);
}

async function alone() {
  const site = await benchSite();
  try {
    const master = await site.startBrine();
    const fleet = await Fleet.create(site, options.minions);
    await fleet.call("signIn");
    await fleet.subscribe();
    return await returnCost(site, fleet, [[master], [], []]);
  } finally {
    await site.close();
  }
}

async function clustered() {
  const cluster = await createCluster(undefined, { log_level: undefined });
  try {
    await cluster.startNats(3);
    const members = [await cluster.addMember(), await cluster.addMember(), await cluster.addMember()];
    const fleet = await Fleet.create(members[0], options.minions);
    const masters = [
      await members[0].startBrine(),
      ...(await Promise.all(members.slice(1).map((site) => site.startBrine()))),
    ];
    await cluster.startBalancer();
    await fleet.call("signIn");
    await fleet.call("subscribe");
    await cluster.settled({ subscribers: fleet.size });
    return await returnCost(members[0], fleet, [
      masters,
      cluster.nats.map((server) => server.program),
      [cluster.balancer],
    ]);
  } finally {
    await cluster.close();
  }
}

const rows = [
  ["One master", ...(await alone())],
  ["Three members", ...(await clustered())],
];
console.log(`CPU in ms for each \`test.ping\` return, with ${figure(options.minions)} simulated minions.\n`);
console.log(markdownTable(["Set-up", "Masters", "NATS", "HAProxy", "In all", "p99 until acknowledged, ms"], rows));
console.log(machineLine());
