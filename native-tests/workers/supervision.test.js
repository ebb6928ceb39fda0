import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync } from "node:fs";
import t from "tap";
import { createSite, eventually, isAlive, saltProgram, signal, withoutSalt } from "../support/index.js";
import { pillarOf, rootKey, runOn } from "./helpers.js";

/** Does what the request's grains ask for. It tells its process id through a file, and waits while that exists. */
const OBEDIENT_PILLAR = `
import os, time
def ext_pillar(minion_id, pillar, *args):
    if "grow_mib" in __grains__:
        os.ballast = b"x" * (__grains__["grow_mib"] << 20)
    if "raise" in __grains__:
        raise OSError("the inventory is down")
    gate = __grains__.get("gate")
    if gate:
        with open(gate + ".new", "w") as file:
            file.write(str(os.getpid()))
        os.rename(gate + ".new", gate)
        while os.path.exists(gate):
            time.sleep(0.05)
    return {"worker": os.getpid()}
`;

const SLEEPING_RUNNER = `
import os, time
def run(gate):
    with open(gate, "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)
`;

async function siteWithWorkers(t, workers, options = {}) {
  const site = await createSite(t);
  site.write("modules/pillar/obedient.py", OBEDIENT_PILLAR);
  site.write("modules/runners/sleeping.py", SLEEPING_RUNNER);
  site.configure({
    module_dirs: [site.path("modules")],
    ext_pillar: [{ obedient: [] }],
    brine: { workers },
    ...options,
  });
  await site.startBrine({ salt: "3008" });
  const signIn = (id) => site.startSimulated(id, { subscribe: false });
  return { site, signIn };
}

const pidAt = (gate) => eventually(() => Number(readFileSync(gate, "utf8")) || false, { intervalMs: 50 });
const ends = (pid) => eventually(() => !isAlive(pid), { what: `process ${pid} to end`, intervalMs: 50 });
const workersOf = (site) => site.master.descendants(/main\.py.worker/);

function listeningSockets(pid) {
  const lines = ["tcp", "tcp6"].flatMap((name) =>
    existsSync(`/proc/net/${name}`) ? readFileSync(`/proc/net/${name}`, "utf8").split("\n") : [],
  );
  const listening = lines.map((line) => line.trim().split(/\s+/)).filter((columns) => columns[3] === "0A");
  const held = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
  return listening.filter((columns) => held.includes(`socket:[${columns[9]}]`));
}

t.test("a pool of two", { skip: withoutSalt }, async (t) => {
  const { site, signIn } = await siteWithWorkers(t, { queue: 2, max_memory_mib: 200 });
  const [one, two] = [await signIn("one"), await signIn("two")];
  const bus = await site.listen();

  await t.test("workers start at the first need, and open no port", async (t) => {
    t.strictSame(workersOf(site), []);
    const { worker } = await pillarOf(one);
    t.strictSame(workersOf(site), [worker]);
    t.strictSame(listeningSockets(worker), []);
  });

  await t.test("a slow pillar arrives whole, and holds up no other", async (t) => {
    const gate = site.path("slow");
    const slow = pillarOf(one, { grains: { gate } });
    const pid = await pidAt(gate);
    t.not((await pillarOf(two)).worker, pid);
    const { stdout } = await site.run("brine-master", ["status"]);
    t.match(stdout, /3008\.\d+/, "status names the Salt");
    t.match(stdout, /ext_pillar 'obedient'/, "and what a worker is reading");
    rmSync(gate);
    t.strictSame(await slow, { worker: pid });
  });

  await t.test("with every worker stuck, the master serves on, and a full queue refuses at once", async (t) => {
    const pinged = await site.startSimulated("pinged");
    const gates = [site.path("first"), site.path("second")];
    const stuck = [one, two].map((minion, index) => pillarOf(minion, { grains: { gate: gates[index] } }));
    await Promise.all(gates.map(pidAt));
    const workersCheck = async () => /.*salt-workers.*/.exec((await site.health("/readyz?verbose")).body)[0];
    t.match(await workersCheck(), "[+]", "busy is not hung");
    await eventually(async () => /^\[!\].*no worker has made progress/.test(await workersCheck()));
    const waiting = [pillarOf(await signIn("three")), pillarOf(await signIn("four"))];
    await eventually(async () => (await site.metric("brine_worker_queue")) === 2);

    t.match((await pillarOf(await signIn("five")))._errors, [/too many calls are waiting/]);
    t.equal(await runOn(site, bus, pinged.id, "test.ping"), true);
    const { status, body } = await site.health("/readyz?verbose");
    t.equal(status, 200);
    t.match(body, /\[!\] salt-workers: .* 2 busy, 2 waiting/);

    for (const gate of gates) rmSync(gate);
    for (const pillar of await Promise.all([...stuck, ...waiting])) t.strictSame(Object.keys(pillar), ["worker"]);
    t.match(await workersCheck(), /\[!\] salt-workers: a pillar call failed \(queue-full\)/);
  });

  await t.test("a worker killed in mid-call fails that call alone, by name", async (t) => {
    const gate = site.path("killed");
    const doomed = pillarOf(one, { grains: { gate } });
    signal(await pidAt(gate), "SIGKILL");
    t.match(await doomed, { _errors: [/'one'.* SIGKILL while reading ext_pillar 'obedient'/] });
    await site.master.waitForLog(({ id, msg }) => id === "one" && /ext_pillar 'obedient'/.test(msg));
    t.strictSame(Object.keys(await pillarOf(one)), ["worker"]);
    t.equal(await site.metric("brine_worker_ends_total", { reason: "crashed" }), 1);
  });

  await t.test("a worker that has grown answers, and is then replaced", async (t) => {
    const { worker } = await pillarOf(one, { grains: { grow_mib: 200 } });
    await ends(worker);
    t.not((await pillarOf(one)).worker, worker);
  });

  await t.test("one that grows far past the limit is ended in mid-call", async (t) => {
    const { _errors } = await pillarOf(one, { grains: { grow_mib: 400, gate: site.path("huge") } });
    t.match(_errors, [/max_memory_mib while reading ext_pillar 'obedient'/]);
  });

  await t.test("a source that fails is named to the minion and in the log, with no pillar text", async (t) => {
    site.write("pillar/top.sls", "base: {'*': [jinja, yaml, twice]}");
    site.write("pillar/jinja.sls", "password: hunter2\nother: {{ undefined_name }}\n");
    site.write("pillar/yaml.sls", "password: {{ 'hunter' ~ 2 }}: [\n");
    site.write("pillar/twice.sls", "password: hunter2\npassword: {{ 'hunter' ~ 2 }}\n");
    const { _errors } = await pillarOf(two, { grains: { raise: true } });
    t.match(_errors, [/SLS 'jinja'/, /SLS 'yaml'/, /SLS 'twice'/, /ext_pillar obedient: the inventory is down/]);
    await site.master.waitForLog(({ id, msg }) => id === "two" && /inventory is down/.test(msg));
    t.match(site.master.output, /'undefined_name' is undefined/);
    t.notMatch(site.master.output, /hunter2/);
    rmSync(site.path("pillar/top.sls"));
  });

  await t.test("an ext_pillar that does not load is an error, not a smaller pillar", async (t) => {
    rmSync(site.path("modules/pillar"), { recursive: true });
    t.strictSame(await pillarOf(two), { _errors: ["ext_pillar 'obedient' is not available on the master"] });
    site.write("modules/pillar/obedient.py", OBEDIENT_PILLAR);
  });

  await t.test("a background runner outlives its worker, and nothing outlives a killed master", async (t) => {
    const gate = site.path("runner");
    await site.clearRequest({ cmd: "runner", key: rootKey(site), fun: "sleeping.run", kwarg: { gate } });
    const runner = await pidAt(gate);
    t.teardown(() => signal(runner, "SIGKILL"));
    const parents = workersOf(site);
    for (const pid of parents) signal(pid, "SIGKILL");
    await eventually(async () => (await site.metric("brine_workers")) === 0);
    const { worker } = await pillarOf(one);
    t.ok(isAlive(runner));

    signal(worker, "SIGSTOP");
    site.master.signal("SIGKILL");
    await t.resolves(Promise.all([ends(worker), ends(runner)]));
  });
});

t.test("an endless pillar ends in an error that names minion and source", { skip: withoutSalt }, async (t) => {
  const { site, signIn } = await siteWithWorkers(t, { timeout_seconds: 5, idle_seconds: 1 });
  const [endless, other] = [await signIn("endless"), await signIn("other")];
  const wholePillar = (minion) => eventually(async () => (await pillarOf(minion)).worker);
  const pid = await wholePillar(other);
  site.write("pillar/top.sls", "base: {endless: [outer]}");
  site.write("pillar/outer.sls", "include: [inner]");
  site.write("pillar/inner.sls", '{% do salt["cmd.run"]("sleep 600") %}');

  const late = pillarOf(endless);
  const sleep = await eventually(() => site.master.descendants(/^sleep.600/)[0]);
  t.not(await wholePillar(other), pid);
  const source = /no answer within 5 s while reading SLS 'outer' .* SLS 'inner'/;
  t.match(await late, { _errors: [source] });
  t.match((await late)._errors, [/'endless'/]);
  await site.master.waitForLog(({ id, msg }) => id === "endless" && source.test(msg));
  await t.resolves(Promise.all([ends(pid), ends(sleep)]), "the worker and its command are ended");
});

t.test("a Python that does not start gives errors, and leaves the master ready", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { ext_pillar: [{ cmd_json: "echo {}" }] });
  const working = site.path("repaired");
  const script = `#!/bin/sh\n[ -e ${working} ] && exec ${saltProgram("3008", "python")} "$@"\necho no libpython >&2\nexit 3\n`;
  const python = site.write("salt/bin/python3", script, { mode: 0o755 });
  site.write("salt/lib/python3.11/site-packages/salt/_version.txt", "3008.6");
  await site.startBrine({ env: { BRINE_SALT_PYTHON: python } });
  const minion = await site.startSimulated("web1", { subscribe: false });

  t.match(await pillarOf(minion), { _errors: [/Salt's Python does not start/] });
  await site.master.waitForLog(({ output }) => output === "no libpython");
  t.equal((await site.health("/readyz")).status, 200);
  site.write("repaired", "");
  await t.resolves(eventually(async () => !("_errors" in (await pillarOf(minion))), { intervalMs: 1000 }));
});
