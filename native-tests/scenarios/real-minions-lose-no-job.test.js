import { readFileSync } from "node:fs";
import t from "tap";
import { WATCH_THEIR_LINK } from "../../harness/real-minion.js";
import { pinged } from "../health/helpers.js";
import { createSite, eventually, isAlive, RELEASES, signal, withoutSalt } from "../support/index.js";
import { complaints, countBeacons } from "./helpers.js";

/** 3008 logs this now and then about its own event bus, whatever the master does. */
const INTERNAL_BUS_NOISE = /.*Task was destroyed but it is pending!\n.*PubServer\._drain_loop.*/g;

t.test("real minions of all four releases", { skip: withoutSalt }, async (t) => {
  const publish = { beacon_seconds: 0.2, hold_seconds: 60, expire_seconds: 90 };
  const site = await createSite(t, { minimum_auth_version: 2, timeout: 30, brine: { publish } });
  await site.startBrine();
  const published = countBeacons(site);
  const minions = await Promise.all(RELEASES.map((release) => site.startMinion(`m${release}`, { release })));
  const ids = minions.map(({ id }) => id).sort();
  const allSubscribed = () => eventually(async () => (await site.metric("brine_subscribers")) === ids.length + 1);
  const mustNotSignIn = (id) => !WATCH_THEIR_LINK.includes(id.slice(1));
  const signedIn = (bus) =>
    bus
      .matching("salt/auth")
      .map(({ data }) => data.id)
      .filter(mustNotSignIn);
  await allSubscribed();

  await t.test("take beacons with no warning and no sign-in", async (t) => {
    const bus = await site.listen();
    const [logged, before] = [minions.map(({ stderr }) => stderr.length), published.beacons];
    await eventually(() => published.beacons >= before + 10);
    t.same(await pinged(site), ids, "a minion reads in order, so it has read the beacons");
    for (const [index, { id, stderr }] of minions.entries()) {
      const [beforeThePing] = stderr.slice(logged[index]).split("Executing command test.ping");
      t.notMatch(beforeThePing.replace(INTERNAL_BUS_NOISE, ""), /WARNING|ERROR|CRITICAL|Traceback/, id);
    }
    t.same(bus.matching("salt/auth"), []);
  });

  for (const [name, fault] of Object.entries({ SIGSTOP: "frozen", SIGKILL: "exited" })) {
    await t.test(`run a job exactly once when the publish daemon gets ${name}`, async (t) => {
      const [daemon] = site.master.descendants(/publish-daemon/);
      const bus = await site.listen();
      signal(daemon, name);
      const { jid } = await site.publish({ fun: "cmd.shell", arg: [`echo ran >> ${site.path(name)}`] });
      for (const id of ids) await bus.waitFor(`salt/job/${jid}/ret/${id}`);
      t.same(await pinged(site), ids);

      t.equal(readFileSync(site.path(name), "utf8"), "ran\n".repeat(ids.length));
      t.equal(bus.matching(new RegExp(`^salt/job/${jid}/(ret|undelivered)`)).length, ids.length, "one return each");
      // A minion would hide a repeat. Those that replace their socket may be written on both.
      const repeats = bus.matching(`salt/job/${jid}/delivery`).filter(({ data }) => data.reason !== "late");
      t.same(repeats.flatMap(({ data }) => data.ids).filter(mustNotSignIn), [], "and no second write");
      t.ok(site.master.log.some((record) => record.fault === fault && record.daemonPid === daemon));
      t.notOk(isAlive(daemon));
      t.equal(await site.metric("brine_watchdog_restarts_total", { reason: fault }), 1);
      t.same(signedIn(bus), []);
    });
  }

  await t.test("answer the first job of a master that follows a killed one", async (t) => {
    const children = site.master.descendants();
    site.master.signal("SIGKILL");
    await site.startBrine();
    const bus = await site.listen();
    t.same(children.filter(isAlive), []);
    t.same(await pinged(site), ids);
    t.same(signedIn(bus), []);
  });

  await t.test("answer a job that is sent as soon as the request port is back", async (t) => {
    await site.restartBrine({ wait: false });
    await site.clearRequest({ cmd: "ping" });
    const bus = await site.listen();
    const { jid } = await site.publish();
    for (const id of ids) t.equal((await bus.waitFor(`salt/job/${jid}/ret/${id}`)).data.return, true, id);
    await site.master.ready();
    t.same(signedIn(bus), []);
  });

  await t.test("resume their scheduled returns after a restart, with nothing published", async (t) => {
    const job = ["beat", "function=test.true", "seconds=3"];
    t.equal((await site.run("brine", ["*", "schedule.add", ...job])).code, 0);
    const master = await site.restartBrine();
    const bus = await site.listen();
    // 3007.17 stops running its schedule once it has lost its master, also a stock one.
    for (const id of ids.filter((its) => its !== "m3007.17")) {
      await bus.waitFor(({ tag, data }) => tag.endsWith(`/ret/${id}`) && data.schedule === "beat");
    }
    t.equal(await site.metric("brine_jobs_total"), 0);
    t.same(await pinged(site), ids);
    t.same(signedIn(bus), []);
    t.match(complaints(master).join("\n"), /^protocol 2 is allowed[^\n]*$/, "the log stays short");
  });
});
