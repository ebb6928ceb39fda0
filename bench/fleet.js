// npm run bench:fleet: how soon `brine-fleet` answers for a large fleet, and what its record adds to a ping.
import { readdirSync, readFileSync } from "node:fs";
import { program } from "commander";
import { STATE_FORMAT } from "../dist/os/state-file.js";
import { ID_PREFIX } from "./lib/content.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { historyOf } from "./lib/made-up-history.js";
import { benchSite, brineOptions } from "./lib/masters.js";
import { mainThreadMsOf, percentile, repeat, settle } from "./lib/meter.js";
import { Checklist, count, figure, progress } from "./lib/report.js";

const LIMITS = { answerMs: 1000, shareOfPing: 0.05 };
const PINGS = { minions: 500, warmUp: 10, measured: 40 };
const RECORD_CODE = /\/dist\/fleet\/(outcomes|store|recent-jobs|job-events|journal|upkeep|sightings)\.js$/;
/** Makes a command print the CPU time of all its threads, in microseconds. */
const REPORT_CPU = "process.on('exit',()=>{const{user,system}=process.cpuUsage();console.error(user+system)})";

const options = program
  .name("npm run bench:fleet --")
  .description("Times brine-fleet with simulated minions that each have a full history, and prints Markdown.")
  .option("--minions <count>", "simulated minions", count, 10_000)
  .option("--serve", "then serve the page for that fleet, until Ctrl-C")
  .parse()
  .opts();
const checks = new Checklist();

/** The keys come first, since a master forgets the history of a minion that has none. */
async function start(site, size, masterOptions) {
  progress(`connecting ${figure(size)} minions`);
  const fleet = await Fleet.create(site, size, { signInTimeoutMs: 120_000 });
  await site.startBrine(brineOptions(masterOptions));
  await fleet.call("signIn");
  await fleet.subscribe();
  const pinger = await Pinger.connect(site);
  await pinger.untilAllAnswer(fleet);
  return { fleet, pinger };
}

/** Of the samples in a span of time in which the main thread worked, the share with the record's code on the stack. */
function shareOfRecord({ nodes, samples, timeDeltas, startTime }, fromUs, toUs) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const ofRecord = new Set();
  const walk = ({ id, callFrame, children = [] }, isBelow) => {
    if (isBelow || RECORD_CODE.test(callFrame.url)) ofRecord.add(id);
    for (const child of children) walk(byId.get(child), ofRecord.has(id));
  };
  walk(nodes[0], false);
  let atUs = startTime;
  const busy = samples.filter((id, index) => {
    atUs += timeDeltas[index];
    return atUs >= fromUs && atUs <= toUs && byId.get(id).callFrame.functionName !== "(idle)";
  });
  return { own: busy.filter((id) => ofRecord.has(id)).length, all: busy.length };
}

async function checkPing(site) {
  const nowUs = () => Number(process.hrtime.bigint() / 1000n);
  const { fleet, pinger } = await start(site, PINGS.minions, { profileDir: site.path("profile") });
  await repeat(PINGS.warmUp, () => pinger.untilAllAnswer(fleet));
  const fromUs = nowUs();
  await repeat(PINGS.measured, () => pinger.pingAndCheck(fleet));
  await settle(site.master);
  const toUs = nowUs();
  const isOfMainThread = (name) => name.includes(`.${site.master.pid}.0.`);
  await site.master.stop();
  const profile = readFileSync(site.path(`profile/${readdirSync(site.path("profile")).find(isOfMainThread)}`), "utf8");
  const { own, all } = shareOfRecord(JSON.parse(profile), fromUs, toUs);
  checks.add(
    "The record adds at most 5% to the main thread's work for a ping's return",
    own > 0 && own / (all - own) <= LIMITS.shareOfPing,
    `${figure((100 * own) / (all - own))}%: ${figure(own)} of ${figure(all)} samples of a CPU profile`,
  );
}

async function checkAnswer(site, args) {
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(REPORT_CPU)}` };
  const runs = await repeat(5, async () => {
    const [startedAt, masterBefore] = [performance.now(), mainThreadMsOf(site.master)];
    const { code, stdout, stderr } = await site.run("brine-fleet", args, { env });
    if (code !== 0 || !stdout.includes(String(options.minions))) throw new Error(`brine-fleet failed: ${stderr}`);
    const masterMs = mainThreadMsOf(site.master) - masterBefore;
    return { wallMs: performance.now() - startedAt, masterMs, commandMs: Number(stderr) / 1000 };
  });
  const median = (name) =>
    percentile(
      runs.map((run) => run[name]),
      0.5,
    );
  checks.add(
    `\`${["brine-fleet", ...args].join(" ")}\` answers within 1 s for ${figure(options.minions)} minions`,
    median("wallMs") < LIMITS.answerMs,
    `${figure(median("wallMs"))} ms; CPU ${figure(median("masterMs"))} ms in the master and ` +
      `${figure(median("commandMs"))} ms in the command. Medians of 5`,
  );
}

async function checkTable(site) {
  const ids = Array.from({ length: options.minions }, (_, number) => ID_PREFIX + number);
  const lines = [{ format: STATE_FORMAT }, ...ids.flatMap(historyOf)].map((entry) => `${JSON.stringify(entry)}\n`);
  site.write("cache/brine/fleet", lines.join(""));
  await start(site, options.minions);
  await settle(site.master);
  for (const args of [[], ["--failed"], ["--out=json"]]) await checkAnswer(site, args);
}

const [small, large] = [await benchSite(), await benchSite()];
try {
  await checkPing(small);
  await small.close();
  await checkTable(large);
  checks.print();
  if (options.serve) {
    const page = large.start("brine-fleet", ["serve"]);
    progress(`the page of ${large.configDir} is at ${await page.waitForOutput(/http:\S+(?=\n)/)}`);
    await page.exited;
  }
} finally {
  await Promise.all([small.close(), large.close()]);
}
