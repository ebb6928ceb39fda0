// npm run bench:delivery: jobs for real minions whose publish links keep breaking, on stock Salt and on Brine.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Option, program } from "commander";
import { BrineClient } from "../dist/index.js";
import { eventually } from "../harness/eventually.js";
import { processTree } from "../harness/process-tree.js";
import { SALTS_OWN_TIMERS, startProxiedFleet } from "../harness/proxied-fleet.js";
import { benchSite, contenders } from "./lib/masters.js";
import { Checklist, count, figure, markdownTable, positiveNumber, progress } from "./lib/report.js";

const CALLER_WAITS_SECONDS = 30;
const PING_SECONDS = 2;
const LONGEST_CUT_MS = 3000;
const BETWEEN_CUTS_MS = { least: 5000, most: 25_000 };
/** With more of the minions' processes than this in want of a CPU, further jobs would bury them. */
const MOST_RUNNABLE = 12;
const LEAST_SHARE_RUN = 0.999;

const options = program
  .name("npm run bench:delivery --")
  .description("Sends jobs to real minions while their publish links are cut at random, and prints Markdown.")
  .option("--jobs <count>", "jobs for each master, each for one minion", count, 1000)
  .option("--rate <count>", "jobs started each second; each costs its minion about 0.1 s of CPU", positiveNumber, 8)
  .option("--seed <count>", "picks the cuts, which are the same for both masters", count, 1)
  .addOption(new Option("--master <name>", "run only this one").choices(["stock", "brine"]))
  .parse()
  .opts();

/** From 0 to 1, and always the same for the same names. */
const chance = (...names) => createHash("sha256").update(`${options.seed} ${names}`).digest().readUInt32BE() / 2 ** 32;

/** Resolves with the number of cuts, once `ended` is aborted and the link is whole. */
async function cutAtRandom({ id, link }, ended) {
  const { least, most } = BETWEEN_CUTS_MS;
  for (let cuts = 0; ; cuts++) {
    // The first cut comes sooner, as if the run had begun at any moment.
    const wholeMs = cuts === 0 ? chance(id) * least : least + chance(id, cuts, "whole") * (most - least);
    await sleep(wholeMs, undefined, { signal: ended }).catch(() => {});
    if (ended.aborted) return cuts;
    link.disconnect();
    await sleep(chance(id, cuts, "cut") * LONGEST_CUT_MS);
    await link.restore();
  }
}

/** Resolves with what the caller was told: a `state` of `returned`, `did-not-run` or `uncertain`, if anything. */
async function call(client, target, fun, args, timeoutSeconds = CALLER_WAITS_SECONDS) {
  const job = await client.publish({ target, fun, args, timeoutSeconds });
  for await (const _ of job) return { state: "returned" };
  return job.unanswered[0] ?? {};
}

/** The ids of those that answer no ping. A stock master loses one for a minion that is away, so it is sent again. */
async function deafMinions(client, fleet) {
  const idIfDeaf = async ({ id, minion }) => {
    try {
      await eventually(async () => (await call(client, id, "test.ping", [], PING_SECONDS)).state === "returned");
      return [];
    } catch (error) {
      progress(`${id} does not answer: ${error.message}\nIts log ends:\n${minion.output.slice(-4000)}`);
      return [id];
    }
  };
  return (await Promise.all(fleet.map(idIfDeaf))).flat();
}

/** Starts the jobs at the chosen rate, but pauses while the host is behind. Resolves with what each caller was told. */
async function sendJobs(client, fleet, path) {
  const processes = () => fleet.flatMap(({ minion }) => processTree(minion.pid));
  const isBehind = () => processes().filter(({ state }) => state === "R").length > MOST_RUNNABLE;
  const calls = [];
  let pausedSeconds = 0;
  for (let number = 0; number < options.jobs; number++) {
    for (; number % fleet.length === 0 && isBehind(); pausedSeconds++) await sleep(1000);
    const told = call(client, fleet[number % fleet.length].id, "cmd.shell", [`echo ${number} >> ${path}`]);
    calls.push(told);
    told.catch(() => {}); // It is thrown below.
    await sleep(1000 / options.rate);
  }
  if (pausedSeconds > 0) progress(`paused for ${pausedSeconds} s in all, since the host could not keep up`);
  return Promise.all(calls);
}

async function trial({ title, launch }) {
  const site = await benchSite({ minimum_auth_version: 2 });
  try {
    progress(`${title}: starting the master and its minions`);
    await (await launch(site)).ready();
    const fleet = await startProxiedFleet(site, { config: SALTS_OWN_TIMERS });
    const client = new BrineClient({ configDir: site.configDir });
    if ((await deafMinions(client, fleet)).length > 0) throw new Error("the fleet did not start");

    progress(`${title}: sending ${figure(options.jobs)} jobs`);
    const path = site.write("runs", "");
    const ended = new AbortController();
    const cutting = Promise.all(fleet.map((member) => cutAtRandom(member, ended.signal)));
    const told = await sendJobs(client, fleet, path).finally(() => ended.abort());
    const cuts = (await cutting).reduce((sum, each) => sum + each);
    // Whatever a master would still send late or again comes before this ping.
    const deaf = await deafMinions(client, fleet);

    const runs = told.map(() => 0);
    for (const number of readFileSync(path, "utf8").match(/\d+/g) ?? []) runs[number]++;
    const jobsThat = (holds) => runs.filter((times, number) => holds(times, told[number].state)).length;
    const lost = told.flatMap(({ id, state, reason }, number) => (runs[number] ? [] : `${id}, ${state}, ${reason}`));
    for (const kind of new Set(lost))
      progress(`${title}: ${lost.filter((each) => each === kind).length} lost: ${kind}`);
    return {
      title,
      cuts,
      deaf,
      ran: jobsThat((times) => times > 0),
      doubled: jobsThat((times) => times > 1),
      lost: lost.length,
      reported: jobsThat((times, state) => times === 0 && ["did-not-run", "uncertain"].includes(state)),
      certain: jobsThat((times, state) => times === 0 && state === "did-not-run"),
      misreported: jobsThat((times, state) => times > 0 && state === "did-not-run"),
    };
  } finally {
    await site.close();
  }
}

const results = {};
for (const [name, contender] of Object.entries(await contenders({}))) {
  if ((options.master ?? name) === name) results[name] = await trial(contender);
}

const header = ["Master", "Cuts", "Ran", "Doubled", "Lost", "Lost, and reported", 'Reported as "did not run"'];
const row = ({ title, cuts, ran, doubled, lost, reported, certain }) => [
  title,
  ...[cuts, ran, doubled, lost, reported, certain].map(figure),
];
console.log(`${figure(options.jobs)} jobs for real minions, under cuts of up to ${LONGEST_CUT_MS / 1000} s.\n`);
console.log(markdownTable(header, Object.values(results).map(row)));

const checks = new Checklist();
// Salt 3007.17 can hang while it reconnects, and the jobs that it then loses say nothing about its master.
if (results.stock?.deaf.length > 0) {
  console.log(
    `On ${results.stock.title}, ${results.stock.deaf.join(", ")} had hung by the end, which may add to the losses.\n`,
  );
}
if (results.brine) {
  const { ran, doubled, lost, reported, misreported, deaf } = results.brine;
  checks.add("Every minion of Brine's answers at the end", deaf.length === 0, `${deaf.join(", ") || "none"} silent`);
  checks.add("Brine runs no job twice", doubled === 0, `${doubled} doubled`);
  checks.add("It names each lost run", reported === lost, `${reported} of ${lost}`);
  checks.add('No job ran after "did not run"', misreported === 0, `${misreported} ran`);
  checks.add("At least 99.9% run", ran >= options.jobs * LEAST_SHARE_RUN, `${ran} of ${options.jobs}`);
}
checks.print();
