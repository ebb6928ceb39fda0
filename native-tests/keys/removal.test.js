import { EventEmitter, once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import t from "tap";
import { smallCluster, startAll, withoutNats } from "../cluster/helpers.js";
import { without } from "../health/helpers.js";
import { brineProgram, createSite, eventually, NEWEST, run, sharedKeyPair, withoutSalt } from "../support/index.js";
import { answeredBy, recordJobs, rotations } from "./helpers.js";

t.jobs = 2;

/** So long that only a job can cause the later rotations. */
const brine = { keys: { rotation_gap_seconds: 600 } };

/** Minions sign in at `home`, keys are changed at `admin`, and jobs are published at `caller`. */
async function removals(t, { home, admin, caller }) {
  const sites = new Set([home, admin, caller]);
  const accept = async (...ids) => {
    for (const id of ids) admin.write(`pki/minions_pre/${id}`, (await sharedKeyPair()).publicKey);
    await admin.run("brine-key", ["-Ay"]);
  };
  await accept("stays", "dead1", "dead2", "a", "b", "c", "d", "e");
  const stays = await home.startSimulated("stays", { accept: false });
  const sealed = await recordJobs(home);
  const signIn = (id) => home.startSimulated(id, { accept: false, subscribe: false });
  await signIn("dead1");
  await signIn("dead2");

  const ways = {
    a: ["brine-key -d", () => admin.run("brine-key", ["-y", "-d", "a"])],
    b: ["brine-key -r", () => admin.run("brine-key", ["-y", "-r", "b", "--include-accepted"])],
    c: ["stock salt-key -d", () => admin.runStock(NEWEST, "salt-key", ["-y", "-d", "c"]), withoutSalt],
    d: ["revoke_auth", (minion) => minion.ask({ cmd: "revoke_auth" })],
  };
  for (const [id, [name, remove, skip]] of Object.entries(ways)) {
    await t.test(`the next job after ${name} is closed to that minion`, { skip }, async (t) => {
      const removed = await signIn(id);
      await remove(removed);
      const count = sealed.length;
      await answeredBy(caller, [stays]);
      const job = await eventually(() => sealed.length > count && sealed.at(-1));
      t.notOk(removed.session.shared.open(job));
      t.ok(stays.session.shared.open(job));
    });
  }

  await t.test("keys that were not given the current AES key cost no rotation", async (t) => {
    const before = rotations(...sites);
    await admin.run("brine-key", ["-y", "-d", "dead1"]);
    await answeredBy(caller, [stays]);
    if (!withoutSalt) await admin.runStock(NEWEST, "salt-key", ["-y", "-d", "dead2"]);
    await answeredBy(caller, [stays]);
    t.equal(rotations(...sites), before);
  });

  await t.test("a rotation waits for a minion that is still fetching the key of the last job", async (t) => {
    await accept("f");
    const [first, second] = [await signIn("e"), await signIn("f")];
    const fetchKey = stays.session.signIn.bind(stays.session);
    const gate = new EventEmitter();
    const opened = once(gate, "open");
    stays.session.signIn = () => opened.then(fetchKey);
    await first.ask({ cmd: "revoke_auth" });
    const count = sealed.length;
    const early = await caller.publish({ tgt: "stays" });
    await eventually(() => sealed.length > count, { intervalMs: 5 });
    await second.session.signIn();
    await second.ask({ cmd: "revoke_auth" });
    const late = await caller.publish({ tgt: "stays" });
    gate.emit("open");
    await eventually(() => stays.returned.includes(late.jid));
    t.ok(stays.jobs.some(({ jid }) => jid === early.jid));
    t.notOk(second.session.shared.open(await eventually(() => sealed[count + 1])));
    t.same(stays.errors, []);
  });
}

t.test("removing a key on a lone master", async (t) => {
  const site = await createSite(t, { brine });
  await site.startBrine();
  await removals(t, { home: site, admin: site, caller: site });

  await t.test("a file that is removed by hand counts too", async (t) => {
    const removed = await site.startSimulated("byhand", { subscribe: false });
    const sealed = await recordJobs(site);
    rmSync(site.path("pki/minions/byhand"));
    await site.publish({ tgt: "stays" });
    t.notOk(removed.session.shared.open(await eventually(() => sealed[0])));
  });
});

t.test("jobs that wait for a rotation are under the limits of the publish queue", async (t) => {
  const site = await createSite(t, {
    brine: { ...brine, publish: { hold_seconds: 0, queue_length: 1, expire_seconds: 1 } },
  });
  const ids = Array.from({ length: 60 }, (_, index) => `slow${index}`);
  for (const id of ids) site.acceptKey(id, (await sharedKeyPair()).publicKey);
  await site.startBrine();
  const bus = await site.listen();
  const signIn = (id) => site.startSimulated(id, { subscribe: false });
  const removed = await signIn("removed");
  await removed.ask({ cmd: "_file_envs" });
  await site.publish();
  // While one minion after another fetches the key of that job, the next rotation has to wait.
  const fetchNext = async () => void (await signIn(ids.pop()));
  await fetchNext();
  await removed.ask({ cmd: "revoke_auth" });
  await fetchNext();
  const undelivered = async () => {
    const jid = await site.publish().then(
      (reply) => reply.jid,
      (refusal) => /\d{20}/.exec(refusal.message)[0],
    );
    return bus.waitFor(`salt/job/${jid}/undelivered`);
  };
  const reports = Promise.all([undelivered(), undelivered()]);
  const soon = () => new Promise((resolve) => setTimeout(resolve, 250));
  while (!(await Promise.race([reports, soon()]))) await fetchNext();
  const outcomes = (await reports).map(({ data }) => data).sort((a, b) => a.reason.localeCompare(b.reason));
  const detail = /the AES key is being replaced/;
  t.match(outcomes, [
    { reason: "expired", detail },
    { reason: "queue-full", detail },
  ]);
  t.equal(rotations(site), 0);
});

t.test("removing a key in a cluster", { skip: withoutNats }, async (t) => {
  const [home, admin, caller] = await startAll(await smallCluster(t, 3, { brine }));
  await removals(t, { home, admin, caller });
});

t.test("key changes reach the disk", { skip: without("strace") }, async (t) => {
  const site = await createSite(t, { auto_accept: true });
  const strace = (name) => ["strace", "-f", "--seccomp-bpf", "-y", "-e", "trace=fsync", "-o", site.path(name)];
  const flushed = (name) =>
    [...readFileSync(site.path(name), "utf8").matchAll(/fsync\(\d+<.*\/pki\/(.*?)>/g)].map(([, path]) => path);
  const flushedBy = async (...args) => {
    const [command, ...rest] = [
      ...strace("command"),
      ...brineProgram("brine-key"),
      "-c",
      site.configDir,
      "-y",
      ...args,
    ];
    await run(command, rest, { env: { BRINE_SALT_PYTHON: "none" } });
    return flushed("command");
  };
  await site.startBrine({ wrapper: strace("master") });
  const minion = await site.startSimulated("auto", { accept: false, subscribe: false });
  await eventually(() => ["minions/auto", "minions"].every((path) => flushed("master").includes(path)));
  await minion.ask({ cmd: "revoke_auth" });
  t.ok(flushed("master").includes("minions_denied"), "before a revocation is acknowledged");

  site.write("pki/minions_pre/web1", minion.publicKey);
  t.same((await flushedBy("-a", "web1")).slice(0, 3), ["minions/web1", "minions", "minions_pre"]);
  t.ok((await flushedBy("-d", "web1")).includes("minions"));
});
