import { existsSync } from "node:fs";
import t from "tap";
import { createSite, eventually, isAlive, signal, withoutSalt } from "../support/index.js";
import { checks, listenOn, openConnection, pinged } from "./helpers.js";

t.jobs = 2;

const GREETING = "\xff\0\0\0\0\0\0\0\0\x7f\x03\x00NULL".padEnd(64, "\0");
const READY = "\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ";
const FIVE = ["m1", "m2", "m3", "m4", "m5"];

t.test("SIGTERM fails readiness and finishes the request in flight", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const [entered, gate] = [site.path("entered"), site.path("gate")];
  site.write("pillar/top.sls", "base: {'*': [slow]}\n");
  site.write(
    "pillar/slow.sls",
    `#!py
import os, time
def run():
    open("${entered}", "w").close()
    while not os.path.exists("${gate}"):
        time.sleep(0.05)
    return {"finished": True}
`,
  );
  const old = await site.startBrine({ salt: "3008" });
  const minion = await site.startSimulated("web1", { subscribe: false });
  const inFlight = minion.pillar({}, 120_000);
  await eventually(() => existsSync(entered));

  old.signal("SIGTERM");
  await eventually(async () => (await site.health("/readyz")).status === 503);
  t.match((await checks(site)).phase, { ok: false, detail: "draining" });
  t.equal((await site.health("/livez")).status, 200);
  for (const second of ["SIGTERM", "SIGINT"]) old.signal(second);

  site.write("gate", "");
  t.equal((await inFlight).get("finished"), true);
  t.same(await old.exited, { code: 0, signal: null });
});

t.test("a start that overlaps a stopping master waits, and says why", async (t) => {
  const site = await createSite(t);
  const old = await site.startBrine();
  // A request that is half sent keeps the master stopping for long enough to freeze it there.
  const caller = await openConnection(site, site.ports.request);
  caller.write(`${GREETING}${READY}\x01\x00\x00\x10half`, "latin1");
  await eventually(() => caller.bytesRead > GREETING.length);
  old.signal("SIGTERM");
  await old.waitForLog(/^stopping/);
  old.signal("SIGSTOP");

  const next = await site.startBrine({ wait: false });
  await next.waitForLog(new RegExp(`a Brine master that is stopping \\(pid ${old.pid},.*waiting up to 71 s`));
  caller.destroy();
  old.signal("SIGCONT");
  t.same(await old.exited, { code: 0, signal: null });
  await t.resolves(next.waitForLog(/is ready/));
});

t.test("every return that was acknowledged before a stop is in the job cache", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  const acknowledged = [];
  const stopAtFirst = (number) => ({
    onReturned() {
      if (acknowledged.push(`m${number}`) === 1) master.signal("SIGTERM");
    },
  });
  await site.startCrowd(40, stopAtFirst);
  const [jid] = (await site.run("brine", ["*", "test.ping", "--async"])).stdout.match(/\d{20}/);
  t.same(await master.exited, { code: 0, signal: null });
  const stored = (await site.run("brine-run", ["jobs.lookup_jid", jid, "--out=json"])).json;
  t.ok(acknowledged.length > 0);
  t.same(
    acknowledged.filter((id) => stored[id] !== true),
    [],
  );
});

t.test("after SIGKILL no child keeps a port, not even a frozen one", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  const children = master.descendants(/publish-daemon/);
  t.equal(children.length, 1);
  signal(children[0], "SIGSTOP");
  master.signal("SIGKILL");
  await eventually(() => !children.some(isAlive));
  for (const port of Object.values(site.ports)) (await eventually(() => listenOn(site, port))).close();
  await t.resolves(site.startBrine(), "the lock and the sockets that it left are no obstacle");
});

t.test("thirty restarts without pause all succeed, leave no process, and cost no sign-in", async (t) => {
  const site = await createSite(t);
  const masters = [await site.startBrine()];
  const minions = await site.startCrowd(5);
  const children = [];
  for (let restart = 0; restart < 30; restart++) {
    const old = site.master;
    children.push(...old.descendants());
    old.signal("SIGTERM");
    const next = await site.startBrine({ wait: false });
    await next.waitForLog(/is ready/, { intervalMs: 20 });
    masters.push(next);
  }
  t.same(await pinged(site), FIVE, "the first job reaches every minion");
  t.same(
    masters
      .slice(0, -1)
      .filter(({ exit }) => exit?.code !== 0)
      .map(({ output }) => output),
    [],
  );
  t.same(children.filter(isAlive), []);
  t.same(
    minions.map(({ signIns }) => signIns),
    [1, 1, 1, 1, 1],
  );
});

t.test("a signal during the start ends it cleanly", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine({ wait: false });
  await eventually(() => existsSync(site.path("run/brine_control.ipc")), { intervalMs: 10 });
  master.signal("SIGTERM");
  t.same(await master.exited, { code: 0, signal: null });
  t.notOk(existsSync(site.path("var/run/salt-master.pid")));
});
