// npm run bench:scale: what one master must hold to with a large fleet. The minions have Salt's own timers.
import { program } from "commander";
import { BrineClient } from "../dist/index.js";
import { grainsOf, ID_PREFIX, writePillar } from "./lib/content.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite, brineOptions, publisherFaults } from "./lib/masters.js";
import { measure, memoryMiB, repeat, sampleEvery, settle, sum } from "./lib/meter.js";
import { Checklist, count, figure, progress } from "./lib/report.js";

const LIMITS = { memoryMiB: 500, cpuGrowth: 1.5, pingDuringStormMs: 1000, targetingMs: 50, probeMs: 1000 };
/** Salt's auth_tries. */
const SIGN_IN_TRIES = 7;
const TARGETS = [
  { tgt: "rack:r7", tgt_type: "grain", picks: ({ rack }) => rack === "r7" },
  {
    tgt: `G@role:web and P@rack:r[12]0$ and not L@${ID_PREFIX}10`,
    tgt_type: "compound",
    picks: ({ role, rack }, number) => role === "web" && /^r[12]0$/.test(rack) && number !== 10,
  },
];

const options = program
  .name("npm run bench:scale --")
  .description("Checks Brine with a large fleet of simulated minions, and prints Markdown.")
  .option("--minions <count>", "simulated minions; CPU per return is compared with a tenth as many", count, 10_000)
  .option("--sign-in-seconds <count>", "how long a minion waits for its sign-in, as auth_timeout", count, 5)
  .option("--storm-only", "stop after the sign-ins")
  .option("--profile <dir>", "write CPU profiles of Brine there; it slows Brine down")
  .parse()
  .opts();
const checks = new Checklist();
const all = figure(options.minions);

async function startSite(size) {
  const site = await benchSite();
  writePillar(site, "plain");
  progress(`making ${figure(size)} minions`);
  const fleet = await Fleet.createLean([site], size, { signInTimeoutMs: options.signInSeconds * 1000 });
  await site.startBrine(brineOptions({ profileDir: options.profile }));
  return { site, fleet, pinger: await Pinger.connect(site) };
}

/** Both fleets send the same number of returns, before and during the measurement, so the master is equally warm. */
async function cpuPerReturnMs({ site, fleet, pinger }, rounds) {
  await pinger.untilAllAnswer(fleet);
  const { cpuMs, operations } = await measure(site.master, fleet, () =>
    repeat(rounds, () => pinger.pingAndCheck(fleet)),
  );
  return cpuMs / operations;
}

async function smallFleetCpuMs() {
  const small = await startSite(Math.ceil(options.minions / 10));
  await small.fleet.call("signIn");
  await small.fleet.subscribe();
  await repeat(10, () => small.pinger.untilAllAnswer(small.fleet));
  const cpuMs = await cpuPerReturnMs(small, 20);
  await small.site.close();
  return cpuMs;
}

async function pingAsBrineDoes(client, target) {
  const startedAt = performance.now();
  const answered = new Set();
  for await (const { id, value } of await client.publish({ target, fun: "test.ping" }))
    if (value === true) answered.add(id);
  return { answered, totalMs: performance.now() - startedAt };
}

async function checkSignInStorm({ site, fleet, pinger }) {
  await site.startSimulated("steady");
  const client = new BrineClient({ configDir: site.configDir });
  const stopPinging = sampleEvery(100, () => pingAsBrineDoes(client, "steady"));
  const stopPingingByPort = sampleEvery(100, () => pinger.ping({ tgt: "steady", timeoutMs: 30_000 }));
  const seconds = Math.max(...(await fleet.call("signIn"))) / 1000;
  const [pings, pingsByPort] = await Promise.all([stopPinging(), stopPingingByPort()]);
  const tries = await fleet.call("signIns");
  checks.add(
    `All ${all} sign in at once, none needing more than Salt's ${SIGN_IN_TRIES} tries`,
    Math.max(...tries) <= SIGN_IN_TRIES,
    `${figure(seconds)} s; ${figure(sum(tries))} requests, at most ${Math.max(...tries)} from one minion`,
  );
  for (const [way, some] of Object.entries({ "Brine's client": pings, "the request port": pingsByPort })) {
    const slowestMs = Math.max(...some.map(({ totalMs }) => totalMs));
    checks.add(
      `A ping of one minion during that storm takes under 1 s, through ${way}`,
      slowestMs < LIMITS.pingDuringStormMs && some.every(({ answered }) => answered.size === 1),
      `the slowest of ${some.length}: ${figure(slowestMs)} ms`,
    );
  }
}

async function checkClient({ site, fleet }) {
  const startedAt = performance.now();
  const { code, stdout } = await site.run("brine", [`${ID_PREFIX}*`, "test.ping"], { timeoutMs: 300_000 });
  const printed = new Set(stdout.match(/^\S+(?=:\n {4}True$)/gm)).size;
  checks.add(
    "The first ping reaches all, and `brine` prints every return",
    code === 0 && printed === fleet.size,
    `${figure(printed)} returns in ${figure((performance.now() - startedAt) / 1000)} s, exit code ${code}`,
  );
}

async function checkTargeting({ site, fleet, pinger }) {
  for (const { picks, ...target } of TARGETS) {
    const wanted = Array.from({ length: fleet.size }, (_, number) => picks(grainsOf(number), number)).filter(Boolean);
    const pings = await repeat(3, async () => {
      // The generator shares the cores, and must be done with the previous publication.
      await pinger.pingAndCheck(fleet);
      await settle(site.master);
      return pinger.ping(target);
    });
    checks.add(
      `A ${target.tgt_type} target is resolved in under ${LIMITS.targetingMs} ms`,
      pings.every((ping) => ping.replyMs < LIMITS.targetingMs && ping.expected === wanted.length),
      `${pings.map(({ replyMs }) => figure(replyMs)).join(", ")} ms from request to reply; ${pings[0].expected} match`,
    );
  }
}

async function checkRestart({ site, fleet }) {
  const signInsBefore = await fleet.totalSignIns();
  await site.restartBrine();
  const { answered, totalMs } = await (await Pinger.connect(site)).ping({ timeoutMs: 120_000 });
  const signIns = (await fleet.totalSignIns()) - signInsBefore;
  checks.add(
    "After a restart the first job reaches all, with no sign-in",
    answered.size === fleet.size && signIns === 0,
    `${figure(answered.size)} returns in ${figure(totalMs / 1000)} s, ${signIns} sign-ins`,
  );
}

async function probeReadiness(site) {
  const startedAt = performance.now();
  const { status } = await site.health("/readyz", { timeoutMs: LIMITS.probeMs }).catch(() => ({}));
  return { ready: status === 200, ms: performance.now() - startedAt };
}

async function checkAll(large) {
  const { site, fleet } = large;
  const stopProbing = sampleEvery(250, () => probeReadiness(site));
  const stopWeighing = sampleEvery(1000, () => memoryMiB(site.master));
  await checkSignInStorm(large);
  await fleet.subscribe();
  await fleet.call("pillar", { atOnce: 50 });
  await checkClient(large);
  const largeCpuMs = await cpuPerReturnMs(large, 2);
  checks.add(
    `CPU per return is within ${LIMITS.cpuGrowth} times that with a tenth of the minions`,
    largeCpuMs <= smallCpuMs * LIMITS.cpuGrowth,
    `${figure(largeCpuMs)} ms against ${figure(smallCpuMs)} ms`,
  );
  await checkTargeting(large);

  const probes = await stopProbing();
  const failedProbes = probes.filter(({ ready }) => !ready).length;
  const slowestProbeMs = Math.max(...probes.map(({ ms }) => ms));
  checks.add(
    "Readiness stays up, and answers within 1 s",
    failedProbes === 0,
    `${failedProbes} of ${probes.length} probes failed; the slowest took ${figure(slowestProbeMs)} ms`,
  );
  const firstMaster = site.master;
  await checkRestart(large);
  const faults = [firstMaster, site.master].flatMap(publisherFaults);
  checks.add("The watchdog raises no false alarm", faults.length === 0, `${faults.length} alarms ${faults}`.trim());
  const peakMiB = Math.max(...(await stopWeighing()));
  checks.add(
    `The master stays under ${LIMITS.memoryMiB} MiB`,
    peakMiB < LIMITS.memoryMiB,
    `${figure(peakMiB)} MiB PSS`,
  );
  const errors = await fleet.call("errors");
  checks.add("No minion meets a fault", errors.length === 0, `${errors.length} faults ${errors[0] ?? ""}`.trim());
}

const smallCpuMs = options.stormOnly ? undefined : await smallFleetCpuMs();
const large = await startSite(options.minions);
try {
  await (options.stormOnly ? checkSignInStorm : checkAll)(large);
  await large.site.master.stop();
} finally {
  checks.print();
  await large.site.close({ showOutput: Boolean(process.exitCode) });
}
