// npm run bench:large: how long a ping of one minion takes while others fetch a large file or send large returns.
import { program } from "commander";
import { writeServedFile } from "./lib/content.js";
import { Fleet } from "./lib/fleet.js";
import { Pinger } from "./lib/jobs.js";
import { benchSite, brineOptions } from "./lib/masters.js";
import { measure, percentile, repeat, sampleEvery } from "./lib/meter.js";
import { Checklist, count, figure } from "./lib/report.js";

const MINIONS = 4;
const PING_LIMIT_MS = 50;

const options = program
  .name("npm run bench:large --")
  .description("Pings one minion during large transfers of others, and prints Markdown.")
  .option("--file <MB>", "the size of the file", count, 100)
  .option("--returns <MB...>", "the sizes of the returns that are one text", (text, sizes = []) => [
    ...sizes,
    count(text),
  ])
  .option("--states <MB>", "the size of the returns that are a state run's", count, 2)
  .option("--profile <dir>", "write a CPU profile of Brine there; it slows Brine down")
  .parse()
  .opts();
const checks = new Checklist();
const site = await benchSite();
try {
  const files = [writeServedFile(site, "large", options.file * 1e6)];
  const master = await site.startBrine(brineOptions({ profileDir: options.profile }));
  const fleet = await Fleet.create(site, MINIONS);
  await fleet.call("signIn");
  await site.startSimulated("steady");
  const pinger = await Pinger.connect(site);
  const ping = () => pinger.ping({ tgt: "steady" });
  await repeat(20, ping);

  const check = async (what, megabytes, work) => {
    let pings;
    const { cpuMs, mainThreadMs, operations } = await measure(master, fleet, async () => {
      const stopPinging = sampleEvery(20, ping);
      const latenciesMs = await work();
      pings = await stopPinging();
      return latenciesMs;
    });
    const times = pings.map(({ totalMs }) => totalMs);
    const perMegabyte = (ms) => figure(ms / operations / megabytes);
    checks.add(
      `A ping takes under ${PING_LIMIT_MS} ms while ${MINIONS} minions ${what} of ${megabytes} MB`,
      Math.max(...times) < PING_LIMIT_MS && pings.every(({ answered }) => answered.size === 1),
      `median ${figure(percentile(times, 0.5))} ms, slowest ${figure(Math.max(...times))} of ${times.length}; ` +
        `${perMegabyte(cpuMs)} ms CPU for each MB, ${perMegabyte(mainThreadMs)} on the main thread`,
    );
  };
  const checkReturns = (form, megabytes) => {
    const send = async () => fleet.call("returnLarge", { jid: (await ping()).jid, form, bytes: megabytes * 1e6 });
    return check(`return ${form}`, megabytes, () => repeat(2, send));
  };
  await check("fetch a file", options.file, () => fleet.call("fetch", { files }));
  for (const megabytes of options.returns ?? [10, 50]) await checkReturns("text", megabytes);
  await checkReturns("state results", options.states);
  await master.stop();
} finally {
  checks.print();
  await site.close();
}
