// npm run bench:burst: bursts of subscribers on the publish port, against a stock master and against Brine.
import { connect } from "node:net";
import { join } from "node:path";
import { Option, program } from "commander";
import { eventually } from "../harness/eventually.js";
import { installSalt } from "../harness/install-salt.js";
import { runOrThrow } from "../harness/processes.js";
import { PROJECT_DIR, RELEASES } from "../harness/salt-releases.js";
import { benchSite, publisherFaults } from "./lib/masters.js";
import { count, figure, machineLine, markdownTable, progress } from "./lib/report.js";

const CROWD = join(PROJECT_DIR, "harness/subscriber-crowd.js");
const HOLD_MS = 2000;
/** Long enough that a master which is only busy with the burst is not called stalled. */
const TIMEOUT_MS = 20_000;

const options = program
  .name("npm run bench:burst --")
  .description("Connects many subscribers at once, round after round, to stock Salt and to Brine. Prints Markdown.")
  .option("--subscribers <count>", "subscribers in each burst", count, 1500)
  .option("--rounds <count>", "bursts", count, 12)
  .addOption(new Option("--release <name>", "the stock master").choices(RELEASES).default("3007.1"))
  .parse()
  .opts();

/** Whether a new connection gets the start of ZeroMQ's greeting. The kernel accepts one for a stalled master too. */
function greets(port) {
  return new Promise((resolve) => {
    const socket = connect(port, "127.0.0.1").setTimeout(TIMEOUT_MS, () => socket.destroy());
    socket.on("data", () => socket.destroy()).on("error", () => {});
    socket.on("close", () => resolve(socket.bytesRead > 0));
  });
}

async function answersPing(site, minion) {
  const { jid } = await site.publish();
  return eventually(() => minion.returned.includes(jid), { timeoutMs: TIMEOUT_MS }).catch(() => false);
}

async function trial(title, start) {
  const site = await benchSite();
  try {
    const master = await start(site);
    const minion = await site.startSimulated("m1", { protocol: title === "Salt 3007.1" ? 2 : 3 });
    await eventually(() => answersPing(site, minion), { what: `${title} to deliver a ping before any burst` });
    const loggedBefore = master.output.length;
    let [rounds, stalled] = [0, false];
    while (!stalled && rounds < options.rounds) {
      await runOrThrow(process.execPath, [CROWD, site.ports.publish, options.subscribers, HOLD_MS]);
      stalled = !(await greets(site.ports.publish));
      progress(`${title}, burst ${++rounds}: ${stalled ? "stalled" : "greets"}`);
    }
    const answered = await answersPing(site, minion);
    const logLines = master.output.slice(loggedBefore).split("\n").length - 1;
    return { title, rounds, stalled, answered, logLines, faults: publisherFaults(master) };
  } finally {
    await site.close();
  }
}

await installSalt({ report: console.error });
const stock = await trial(`Salt ${options.release}`, (site) => site.startStock(options.release));
const brine = await trial("Brine", (site) => site.startBrine());

const rows = [stock, brine].map(({ title, rounds, stalled, answered, logLines }) => [
  title,
  stalled ? `**stalled** in burst ${rounds}` : `accepts after ${rounds} bursts`,
  answered ? "answered" : "**no answer**",
  logLines,
]);
console.log(`Bursts of ${figure(options.subscribers)} subscribers, each held for ${HOLD_MS / 1000} s.\n`);
console.log(markdownTable(["Master", "Publish port", "Ping afterwards", "Lines logged"], rows));
console.log(`Brine replaced its publish daemon ${brine.faults.length} times.\n${machineLine()}`);
if (brine.stalled || !brine.answered) process.exitCode = 1;
