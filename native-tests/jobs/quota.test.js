import { once } from "node:events";
import { existsSync, readdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { connect } from "node:net";
import t from "tap";
import { WholeReturns } from "../../dist/jobs/whole-returns.js";
import { EventListener } from "../../harness/event-bus.js";
import { createSite, eventually } from "../support/index.js";

const MIB = 1024 * 1024;

t.test("one minion's share of the master's disk", async (t) => {
  const site = await createSite(t, {
    file_recv: true,
    file_recv_max_size: 1,
    peer: { peer: ["test.ping"] },
    max_event_size: 100_000,
    brine: { storage: { minion_job_bytes: 2 * MIB, minion_push_bytes: 3 * MIB } },
  });
  await site.startBrine();
  const noisy = await site.startSimulated("noisy");
  await site.startSimulated("quiet");
  const refusals = () => site.metric("brine_job_cache_refusals_total");
  const stored = (id) =>
    readdirSync(site.path("cache/jobs"), { recursive: true }).filter((path) => path.endsWith(`/${id}/return.p`)).length;
  const report = (minion, jid, value) => minion.ask({ cmd: "_return", jid, fun: "test.echo", return: value });

  await t.test("large returns stop being stored, and that is named, counted and shown", async (t) => {
    for (let n = 0; n < 30; n++) await report(noisy, `made-up-${n}`, "x".repeat(200_000));
    t.equal(stored("noisy"), 4);
    t.equal(await refusals(), 26);
    t.match(await site.master.waitForLog(/brine\.storage\.minion_job_bytes/), { id: "noisy" });
    const { status, body } = await site.health("/readyz?verbose");
    t.equal(status, 200);
    t.match(body, /\[!\] job_cache_quota/);
    t.notMatch(body, /noisy/);
  });

  await t.test("so do small ones under req, and a peer's jobs", async (t) => {
    const [many, peer] = await Promise.all(["many", "peer"].map((id) => site.startSimulated(id, { subscribe: false })));
    for (let n = 0; n < 120; n++) await report(many, "req", n);
    t.ok(stored("many") > 50 && stored("many") < 100);
    // Its returns repeat the arguments, which fills its own share too.
    const target = await site.startSimulated("target");
    const job = { cmd: "minion_pub", tgt: "target", fun: "test.ping", arg: ["x".repeat(500_000)], ret: "" };
    const replies = [];
    for (let n = 0; n < 6; n++) replies.push(await peer.ask(job));
    t.same(replies.slice(4), [{}, {}]);
    t.equal(readdirSync(site.path("cache/publish_auth")).length, 4);
    await eventually(() => stored("target") === 4);
    for (const minion of [many, peer, target]) minion.stop();
  });

  await t.test("the share outlives a crash", async (t) => {
    await site.restartBrine({ signal: "SIGKILL" });
    await report(noisy, "after-the-crash", "x".repeat(200_000));
    t.equal(stored("noisy"), 4);
  });

  await t.test("the caller gets the whole answer, and others' returns are stored", async (t) => {
    await eventually(async () => (await site.metric("brine_subscribers")) >= 2);
    const text = "y".repeat(120_000);
    for (let n = 0; n < 12; n++) await report(noisy, "req", "z".repeat(20_000));
    const { json } = await site.run("brine", [
      "-L",
      "noisy,quiet",
      "test.echo",
      text,
      "-t",
      "60",
      "--static",
      "--out=json",
    ]);
    t.ok(json.noisy === text && json.quiet === text);
    const { jid } = noisy.jobs.find(({ fun }) => fun === "test.echo");
    t.same(Object.keys((await site.run("brine-run", ["jobs.lookup_jid", jid, "--out=json"])).json), ["quiet"]);
    t.match(await site.master.waitForLog(/takes no more/), { id: "noisy" });
  });

  await t.test("cp.push stops at the share, until files are removed", async (t) => {
    const push = (minion, name) => minion.ask({ cmd: "_file_recv", path: [name], loc: 0, data: Buffer.alloc(900_000) });
    const taken = [];
    for (const name of ["a", "b", "c", "d", "a"]) taken.push(await push(noisy, name));
    t.same(taken, [true, true, true, false, true], "a file can still be replaced");
    t.notOk(existsSync(site.path("cache/minions/noisy/files/d")));
    await site.master.waitForLog(/brine\.storage\.minion_push_bytes/);
    t.equal(await push(await site.startSimulated("other", { subscribe: false }), "d"), true);
    rmSync(site.path("cache/minions/noisy/files/b"));
    await t.resolves(eventually(() => push(noisy, "d")));
  });

  await t.test("a cache that is out of reach is an error for those who read it", async (t) => {
    const peer = await site.startSimulated("peer", { subscribe: false });
    const [jid] = readdirSync(site.path("cache/publish_auth"));
    t.same(Object.keys(await peer.ask({ cmd: "pub_ret", jid })), ["target"]);
    site.master.freeze();
    renameSync(site.path("cache/jobs"), site.path("elsewhere"));
    symlinkSync(site.path("gone"), site.path("cache/jobs"));
    site.master.thaw();
    for (const args of [["jobs.list_jobs"], ["jobs.lookup_jid", jid]]) {
      const { code, stderr } = await site.run("brine-run", args);
      t.not(code, 0);
      t.match(stderr, `${site.path("cache/jobs")} cannot be read`);
    }
    t.equal(await peer.ask({ cmd: "pub_ret", jid }), "");
    await eventually(async () => /\[!\] job_cache: .*cannot be read/.test((await site.health("/readyz?verbose")).body));
  });
});

t.test("a listener that pauses during a burst of 100 MB misses nothing", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const minion = await site.startSimulated("web1", { subscribe: false });
  const socket = connect(site.path("run/master_event_pub.ipc"));
  site.onClose(() => socket.destroy());
  await once(socket, "connect");
  await eventually(async () => (await site.metric("brine_event_listeners")) === 1);
  const tags = Array.from({ length: 200 }, (_, n) => `burst/${n}`);
  for (const tag of tags) await minion.ask({ cmd: "_minion_event", tag, data: tag.padEnd(500_000) });
  const heard = [];
  const listener = new EventListener(
    socket,
    ({ tag, data }) => tag.startsWith("burst/") && heard.push(data.data.trim()),
  );
  await eventually(() => heard.length === tags.length || listener.closed);
  t.same(heard, tags);
});

t.test("returns that wait for their caller are not pushed out by another minion's", async (t) => {
  const whole = new WholeReturns();
  const large = Buffer.allocUnsafe(100 * MIB);
  whole.keep("1", "quiet", Buffer.from("kept"), "quiet");
  for (let jid = 2; jid < 10; jid++) whole.keep(`${jid}`, "noisy", large, "noisy");
  t.equal(`${whole.get("1", "quiet")}`, "kept");
  t.same([whole.get("2", "noisy") === large, whole.get("9", "noisy") === large], [false, true]);
});
