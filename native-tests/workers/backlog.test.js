import { readFileSync, rmSync } from "node:fs";
import t from "tap";
import { createSite, eventually, isAlive, NEWEST, signal, withoutSalt } from "../support/index.js";

/** Writes a line to a ledger, and waits first while that ledger is locked. */
const NOTE = `
import os, time
def _note(ledger, line):
    path = os.path.join(__opts__["root_dir"], ledger)
    while os.path.exists(path + ".locked"):
        time.sleep(0.02)
    with open(path, "a") as file:
        file.write(line + "\\n")
`;

const FILES = {
  "reactions/note.sls": `#!py${NOTE}
def run():
    _note("reactor.pid", str(os.getpid()))
    _note("reactor", tag)
    return {}
`,
  "reactions/runner.sls": "slow: {runner.ledger.note: [{args: [{line: {{ tag }} }]}]}",
  "modules/runners/ledger.py": `${NOTE}
def note(line):
    _note("runner", line)
`,
  "modules/engines/ledger.py": `${NOTE}
import salt.utils.event
def start():
    with salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"]) as bus:
        while True:
            event = bus.get_event(full=True)
            if event:
                _note("engine", event["tag"])
`,
  "modules/engines/handler.py": `${NOTE}
import salt.utils.event
try:
    from salt.ext.tornado.ioloop import IOLoop
except ImportError:
    from tornado.ioloop import IOLoop
def start():
    loop = IOLoop()
    bus = salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], io_loop=loop)
    bus.set_event_handler(lambda raw: _note("handler", bus.unpack(raw)[0]))
    loop.start()
`,
  "modules/returners/ledger.py": `${NOTE}
def event_return(events):
    for event in events:
        if event["tag"] == "poison":
            raise OSError("the database is down")
        _note("event_return", event["tag"])
def prep_jid(nocache=False, passed_jid=None):
    return passed_jid
def save_load(jid, load, minions=None):
    _note("jobs", jid)
def get_load(jid):
    return {}
def returner(load):
    _note("job_cache", f"salt/job/{load['jid']}/ret/{load['id']}")
`,
};
const READERS = ["reactor", "engine", "handler", "event_return"];
const numbered = (prefix, count) => Array.from({ length: count }, (_, n) => `${prefix}/${n}`);

async function siteWithServices(t, options) {
  const site = await createSite(t);
  for (const [path, content] of Object.entries(FILES)) site.write(path, content);
  const note = [site.path("reactions/note.sls")];
  site.configure({
    module_dirs: [site.path("modules")],
    reactor: [
      ...["salt/minion/*/start", "salt/job/*/ret/*", "note/*"].map((tag) => ({ [tag]: note })),
      { "runner/*": [site.path("reactions/runner.sls")] },
    ],
    engines: ["ledger", "handler"],
    event_return: "ledger",
    ...options,
  });
  const lines = (ledger, prefix = "") =>
    readFileSync(site.path(ledger), "utf8")
      .split("\n")
      .filter((line) => line !== "" && line.startsWith(prefix));
  return {
    site,
    lines,
    /** Resolves with the ledger's lines once there are enough. */
    noted: (ledger, prefix, count) =>
      eventually(() => lines(ledger, prefix).length >= count && lines(ledger, prefix), {
        what: `${count} of ${prefix} in ${ledger}`,
        timeoutMs: count > 1000 ? 180_000 : 60_000,
      }),
    /** Gives the function that unlocks. */
    lock(...ledgers) {
      const locks = ledgers.map((ledger) => site.write(`${ledger}.locked`, ""));
      return () => locks.map((lock) => rmSync(lock));
    },
  };
}

function fire(minion, tags, data = {}) {
  return minion.ask({ cmd: "_minion_event", events: tags.map((tag) => ({ tag, data })) });
}

t.test("the services lose no event", { skip: withoutSalt }, async (t) => {
  const options = { master_job_cache: "ledger", reactor_worker_threads: 1, reactor_worker_hwm: 2 };
  const more = { event_return_blacklist: ["salt/event/exit"], brine: { syndics: ["m1"] } };
  const { site, lines, noted, lock } = await siteWithServices(t, { ...options, ...more });
  await site.startBrine({ salt: NEWEST });
  const [noisy, quiet] = await site.startCrowd(2, { subscribe: false });
  const lost = (labels) => site.metric("brine_service_events_lost_total", labels);
  const warning = (pattern) => eventually(async () => pattern.test((await site.health("/readyz?verbose")).body));

  await t.test("while they start", async (t) => {
    await fire(quiet, ["salt/minion/m2/start"]);
    for (const ledger of READERS) t.same(await noted(ledger, "salt/minion/", 1), ["salt/minion/m2/start"]);
  });

  await t.test("in a burst of 1,500 returns of 99 kB, during which a hung one shows in health", async (t) => {
    const unlock = lock(...READERS, "job_cache");
    const jids = Array.from({ length: 1500 }, (_, n) => `2026010100000000${1000 + n}`);
    for (const jid of jids) await noisy.ask({ cmd: "_return", jid, fun: "test.echo", return: jid.padEnd(99_000) });
    await warning(/\[!\] salt-services: engine \w+ has taken no event for \d+ s/);
    unlock();
    const tags = jids.map((jid) => `salt/job/${jid}/ret/m1`);
    for (const ledger of [...READERS, "job_cache"]) t.same(await noted(ledger, "salt/job/", 1500), tags, ledger);
    await warning(/\[\+\] salt-services/);
  });

  await t.test("past reactor_worker_hwm, and a bystander passes a flood, also one that a syndic relays", async (t) => {
    const unlock = lock("runner");
    const tags = numbered("runner/noisy", 50);
    await fire(noisy, tags.slice(0, 20));
    const events = tags.slice(20).map((tag) => ({ tag, data: {} }));
    await noisy.ask({ cmd: "_minion_event", pretag: "syndic/m1", events });
    await fire(quiet, ["runner/quiet"]);
    unlock();
    const ran = await noted("runner", "runner/", 51);
    t.ok(ran.indexOf("runner/quiet") < 25);
    t.same(ran.toSpliced(ran.indexOf("runner/quiet"), 1), tags);
  });

  await t.test("when the reactor is killed, and it acts on none twice", async (t) => {
    await fire(quiet, ["note/idle"]);
    await noted("reactor", "note/idle", 1);
    const pid = Number(lines("reactor.pid").at(-1));
    signal(pid, "SIGSTOP");
    const tags = numbered("note/killed", 40);
    await fire(noisy, tags.slice(0, 20));
    signal(pid, "SIGKILL");
    await eventually(() => !isAlive(pid));
    await fire(noisy, tags.slice(20));
    t.same(await noted("reactor", "note/killed", 40), tags);
    t.equal(await lost({ reason: "full" }), 0);
  });

  await t.test("unnoticed: what a returner refuses is counted", async (t) => {
    await fire(quiet, ["poison", "healthy"]);
    await noted("event_return", "healthy", 1);
    t.equal(await lost({ service: "event_return" }), 1);
  });

  await t.test(
    "a job whose caller hangs up to ask again, while the returner keeps it waiting, is not sent",
    async (t) => {
      const [bus, unlock, caller] = [await site.listen(), lock("jobs"), new AbortController()];
      const jid = "20260101000000009999";
      const asking = site.publish({ jid }, { signal: caller.signal });
      await bus.waitFor(`salt/job/${jid}/new`);
      caller.abort();
      await t.rejects(asking);
      t.match((await bus.waitFor(`salt/job/${jid}/delivery`)).data, { state: "did-not-run", reason: "not-sent" });
      unlock();
    },
  );

  await t.test("to an event on which one exits, which no minion may fire", async (t) => {
    const bus = await site.listen();
    await fire(quiet, ["salt/event/exit", "before-exit"]);
    await bus.waitFor("before-exit");
    t.same(bus.matching("salt/event/exit"), []);
    await site.fireEvent("salt/event/exit", {});
    await bus.waitFor("salt/event/exit");
    await fire(noisy, ["after-exit"]);
    t.same(await noted("event_return", "after-exit", 1), ["after-exit"]);
  });
});

t.test("a backlog at its bound, across a restart and a kill", { skip: withoutSalt }, async (t) => {
  const brine = { storage: { service_backlog_bytes: 1024 * 1024 } };
  const { site, lines, noted, lock } = await siteWithServices(t, { brine, event_return_queue: 1000 });
  const master = await site.startBrine({ salt: "3006" });
  const [noisy, quiet] = await site.startCrowd(2, { subscribe: false });
  await fire(quiet, ["note/first"]);
  await noted("reactor", "note/first", 1);
  await noted("engine", "note/first", 1);
  await noted("handler", "note/first", 1);

  const unlock = lock("reactor");
  await fire(quiet, ["note/interrupted"]);
  await noted("reactor.pid", "", 2);
  await fire(noisy, numbered("note/noisy", 200), { filler: "x".repeat(10_000) });
  await fire(quiet, numbered("note/quiet", 20));
  const lost = await site.metric("brine_service_events_lost_total", { service: "engine reactor", reason: "full" });
  t.ok(lost > 100);
  t.match(await master.waitForLog(/engine reactor lost events/), { sender: "m1" });
  t.match((await site.health("/readyz?verbose")).body, /\[!\] salt-services: engine \w+ lost events/);

  t.has(await master.stop(), { code: 0 });
  t.same(lines("event_return", "note/quiet"), numbered("note/quiet", 20), "event_return writes out what it gathered");
  t.ok(master.log.some(({ reason }) => reason === "interrupted"));
  unlock();
  await site.startBrine({ salt: "3006" });
  t.same(await noted("reactor", "note/quiet", 20), numbered("note/quiet", 20), "only the flood has paid");
  t.same(await noted("reactor", "note/noisy", 200 - lost), numbered("note/noisy", 200 - lost));
  t.same(lines("reactor", "note/interrupted"), [], "what it had begun is not begun again");
  t.notMatch(site.master.output, /was killed/);

  const unlockAgain = lock("reactor");
  await fire(quiet, numbered("note/lost", 5));
  const noted5 = () =>
    JSON.parse(readFileSync(site.path("cache/brine/waiting-services"))).state["engine reactor"] === 5;
  await eventually(noted5);
  await site.restartBrine({ signal: "SIGKILL" });
  unlockAgain();
  t.match(await site.master.waitForLog(/engine reactor lost events/), { reason: "killed", count: 5 });
  t.equal(await site.metric("brine_service_events_lost_total", { service: "engine reactor", reason: "killed" }), 5);
});
