import t from "tap";
import { createSite, eventually, isAlive, signal, withoutSalt } from "../support/index.js";
import { status, withGate } from "./helpers.js";

const RELEASE = process.env.BRINE_TEST_RELEASE ?? "3006";
const SOURCES = ["client", "minion", "reactor", "schedule"];
const TWO_STEPS = `
first: {salt.runner: [{name: gate.wait}, {arg: [first]}]}
second: {salt.function: [{name: test.echo}, {tgt: web1}, {arg: [second]}, {require: [{salt: first}]}]}
`;

/** Starts a master, and in it a runner from each source. */
async function withRunners(t, stop_seconds) {
  const site = await createSite(t, { peer_run: { web2: ["gate.wait"] }, worker_threads: 3, loop_interval: 1 });
  const gate = withGate(site);
  const schedule = { gate: { function: "gate.wait", args: ["schedule"], seconds: 1, maxrunning: 1 } };
  site.configure({ schedule, reactor: [{ gate: [gate.reaction] }], brine: { workers: { stop_seconds } } });
  await site.startBrine({ salt: RELEASE });
  const [, minion] = await site.startCrowd(2, { prefix: "web" });
  const bus = await site.listen();
  await site.fireEvent("gate", { name: "reactor" });
  await gate.call("gate.wait", { name: "client" });
  minion.ask({ cmd: "minion_runner", fun: "gate.wait", arg: ["minion"] }).catch(() => {});
  await Promise.all(SOURCES.map((name) => gate.noted(`begun ${name}`)));
  const { runners } = await status(site);
  t.strictSame(
    runners.map(({ source, fun }) => `${source} ${fun}`).sort(),
    SOURCES.map((its) => `${its} runner.gate.wait`),
  );
  return { site, gate, bus, runners };
}

async function assertFailed(t, site, { jid, source }, why) {
  const { json } = await site.run("brine-run", ["jobs.list_job", jid, "--out=json"]);
  const failure = { success: false, return: { success: false, return: new RegExp(`cut short: ${why}`) } };
  t.match([json.Function, ...Object.values(json.Result)], ["runner.gate.wait", failure], source);
  t.match(
    site.master.log.find((line) => line.jid === jid),
    { level: "error", source, msg: /cut short/ },
  );
}

t.test("a stop waits for runners, and serves them meanwhile", { skip: withoutSalt }, async (t) => {
  const { site, gate, bus } = await withRunners(t, 300);
  site.write("files/two.sls", TWO_STEPS);
  const { jid } = await gate.call("state.orchestrate", { mods: "two" });
  await gate.noted("begun first");
  const stopped = site.master.stop({ timeoutMs: 300_000 });
  await site.master.waitForLog(/the stop waits/);
  t.match(await status(site), { stopping: true, ready: true });
  t.match(await gate.call("gate.groups"), { error: { message: /the master is stopping/ } });
  for (const name of [...SOURCES, "first"]) gate.open(name);
  t.has(await stopped, { code: 0 });
  t.strictSame(
    gate.lines("ended").sort(),
    [...SOURCES, "first"].sort().map((name) => `ended ${name} {'web1': True}`),
  );
  t.match((await bus.waitFor(`salt/run/${jid}/ret`)).data, { success: true });
  t.equal(bus.matching(/^salt\/job\/\d+\/ret\/web1$/).filter(({ data }) => data.fun === "test.echo").length, 1);
  t.notMatch(site.master.output, "cut short");
});

t.test("a runner that is cut short is recorded as failed", { skip: withoutSalt }, async (t) => {
  const { site, gate, bus, runners } = await withRunners(t, 0.5);

  await t.test("when its process dies", async (t) => {
    const { jid } = await gate.call("gate.wait", { name: "doomed" });
    const runner = (await status(site)).runners.find((its) => its.jid === jid);
    signal(runner.pid, "SIGKILL");
    t.match((await bus.waitFor(`salt/run/${jid}/ret`)).data, { success: false, cut_short: true });
    await assertFailed(t, site, runner, "its process ended");
  });

  await t.test("at the deadline of a stop", async (t) => {
    t.has(await site.master.stop(), { code: 0 });
    for (const runner of runners) {
      t.match((await bus.waitFor(`salt/run/${runner.jid}/ret`)).data, { success: false, fun: "runner.gate.wait" });
      await assertFailed(t, site, runner, "the master stopped");
      await eventually(() => !isAlive(runner.pid));
    }
  });

  await t.test("at the start after a SIGKILL, where a reactor hears of it", async (t) => {
    const heard = site.write("heard.sls", "heard: {runner.gate.wait: [{args: [{name: 'heard{{ data.jid }}'}]}]}");
    site.configure({ schedule: undefined, reactor: undefined });
    await site.startBrine({ salt: RELEASE });
    t.notMatch(site.master.output, "cut short", "none is recorded twice");
    const { jid } = await gate.call("gate.wait", { name: "orphan" });
    const [runner] = (await status(site)).runners;
    site.configure({ reactor: [{ [`salt/run/${jid}/ret`]: [heard] }] });
    await site.restartBrine({ signal: "SIGKILL" });
    await assertFailed(t, site, runner, "the master ended without a stop");
    await gate.noted(`begun heard${jid}`);
    await eventually(() => !isAlive(runner.pid));
  });
});
