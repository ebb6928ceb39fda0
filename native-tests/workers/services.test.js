import { existsSync, readFileSync, rmSync } from "node:fs";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { wantedServices } from "../../dist/workers/services.js";
import { createSite, eventually, isAlive, signal, withoutSalt } from "../support/index.js";
import { pillarOf, publish, runOn } from "./helpers.js";

const ENGINE = `
import os, time
def start(pid_file):
    with open(pid_file, "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)
`;

/** A returner that writes one line for each thing that it is given. */
const LEDGER = `
import os, time
def _note(*words):
    while os.path.exists(__opts__["ledger"] + ".locked"):
        time.sleep(0.05)
    with open(__opts__["ledger"], "a") as file:
        print(*words, file=file)
def event_return(events):
    for event in events:
        _note("event", event["tag"])
def prep_jid(nocache=False, passed_jid=None):
    return passed_jid
def save_load(jid, load, minions=None):
    _note("job", jid, load["fun"], minions, "key" in load)
def get_load(jid):
    return {}
def returner(load):
    _note("return", load["jid"], load["id"], load["return"])
def clean_old_jobs():
    _note("cleaned")
`;

t.test("only the leader acts on events and timers, but each one fetches from git", async (t) => {
  const options = { reactor: [{ a: ["b"] }], schedule: { a: {} }, fileserver_backend: ["gitfs"] };
  const config = loadConfig((await createSite(t, { ...options, ext_pillar: [{ git: [] }] })).configDir);
  t.strictSame(wantedServices(config, true), ["fileserver", "engines", "schedule", "git_pillar"]);
  t.strictSame(wantedServices(config, false), ["fileserver", "git_pillar"]);
});

t.test("a site with engines, a schedule and a returner", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const [pidFile, ledger] = [site.path("engine.pid"), site.write("ledger", "")];
  site.write("modules/engines/sleeper.py", ENGINE);
  site.write("modules/returners/ledger.py", LEDGER);
  site.configure({
    module_dirs: [site.path("modules")],
    ledger,
    engines: [{ sleeper: { pid_file: pidFile } }, "misspelt"],
    schedule: { tick: { function: "event.send", args: ["schedule/tick"], hours: 1, run_on_start: true } },
    event_return: "ledger",
    master_job_cache: "ledger",
  });
  await site.startBrine({ salt: "3008" });
  const bus = await site.listen();
  await site.startSimulated("web1");
  const noted = (line) => eventually(() => readFileSync(ledger, "utf8").split("\n").includes(line), { what: line });
  const nextEngine = async () => {
    const pid = await eventually(() => existsSync(pidFile) && (Number(readFileSync(pidFile, "utf8")) || false));
    rmSync(pidFile);
    return pid;
  };
  let engine = await nextEngine();

  await t.test("the schedule runs", (t) => t.resolves(bus.waitFor("schedule/tick")));

  await t.test("events reach event_return", async (t) => {
    await site.fireEvent("probe", {});
    await t.resolves(noted("event probe"));
  });

  await t.test("jobs and returns reach an external job cache, which is also cleaned", async (t) => {
    const { load } = await publish(site, "web1", "test.echo", ["hello"]);
    await t.resolves(noted(`job ${load.jid} test.echo ['web1'] False`));
    await t.resolves(noted(`return ${load.jid} web1 hello`));
    await t.resolves(noted("cleaned"));
  });

  await t.test("a job cache that hangs holds up no job, and catches up", async (t) => {
    const lock = site.write("ledger.locked", "");
    t.equal(await runOn(site, bus, "web1", "test.echo", "meanwhile"), "meanwhile");
    rmSync(lock);
    const { data } = await bus.waitFor(({ data }) => data.return === "meanwhile");
    await t.resolves(noted(`return ${data.jid} web1 meanwhile`));
  });

  await t.test("an engine that does not load shows as a warning", async (t) => {
    const { status, body } = await site.health("/readyz?verbose");
    t.equal(status, 200);
    t.match(body, /\[!\] salt-services: .*engine misspelt unavailable/);
  });

  await t.test("an engine that dies is started again", async (t) => {
    signal(engine, "SIGKILL");
    engine = await nextEngine();
    t.equal(await site.metric("brine_salt_service_ends_total", { service: "engine sleeper" }), 1);
  });

  await t.test("if their supervisor dies, its engines end before new ones start", async (t) => {
    const old = engine;
    signal(Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${old}/status`, "utf8"))[1]), "SIGKILL");
    engine = await nextEngine();
    t.notOk(isAlive(old));
  });

  await t.test("a frozen engine ends with a killed master", async (t) => {
    const pids = site.master.descendants();
    t.ok(pids.includes(engine));
    signal(engine, "SIGSTOP");
    site.master.signal("SIGKILL");
    await t.resolves(eventually(() => !pids.some(isAlive), { what: "every descendant to end" }));
  });
});

for (const release of ["3006", "3008"]) {
  t.test(`pillar_cache on ${release} keeps a pillar, but not its overrides`, { skip: withoutSalt }, async (t) => {
    const site = await createSite(t, { pillar_cache: true });
    site.write("pillar/top.sls", "base: {'*': [data]}");
    site.write("pillar/data.sls", "version: 1");
    await site.startBrine({ salt: release });
    const minion = await site.startSimulated("web1", { subscribe: false });
    t.strictSame(await pillarOf(minion), { version: 1 });
    site.write("pillar/data.sls", "version: 2");
    await pillarOf(minion, { pillar_override: { once: true } });
    t.strictSame(await pillarOf(minion), { version: 1 });
    t.strictSame(await pillarOf(minion, { clean_cache: true }), { version: 2 });

    const workers = site.master.descendants(/main\.py/);
    t.has(await site.master.stop(), { code: 0 });
    t.strictSame(workers.filter(isAlive), [], "a clean stop leaves no worker");
  });
}

t.test("a service that hangs in a round shows in health until it goes on", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { master_job_cache: "ledger", brine: { workers: { timeout_seconds: 2 } } });
  site.write("modules/returners/ledger.py", LEDGER);
  site.configure({ module_dirs: [site.path("modules")], ledger: site.path("ledger") });
  const lock = site.write("ledger.locked", "");
  await site.startBrine({ salt: "3008" });
  const shows = (pattern) => eventually(async () => pattern.test((await site.health("/readyz?verbose")).body));
  await t.resolves(shows(/\[!\] salt-services: job_expiry has been on one round for \d+ s/));
  rmSync(lock);
  await t.resolves(shows(/\[\+\] salt-services: job_expiry running/));
});
