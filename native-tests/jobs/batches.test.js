// Batches that the master runs, for stock `salt --async --batch` and for `brine --async --batch`.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { decode, encode } from "@msgpack/msgpack";
import t from "tap";
import { Batch } from "../../dist/jobs/batches/batch.js";
import { decodeState, encodeState } from "../../dist/jobs/batches/state.js";
import { dict } from "../../dist/python-compat/value.js";
import { enrol, smallCluster, startAll, withoutNats } from "../cluster/helpers.js";
import { withoutOtherUser } from "../health/helpers.js";
import { createSite, eventually, NEWEST, run, runPython, saltProgram, withoutSalt } from "../support/index.js";

/** Jobs of `gate.wait` run until the test opens the gate. */
const gate = [];
const functions = { "gate.wait": () => new Promise((open) => gate.push(open)) };
const letThrough = async () => (await eventually(() => gate.shift()))("through");

const site = await createSite(t, {
  timeout: 60,
  sudo_acl: true,
  publisher_acl: { ada: ["test.ping", { "m[12]": ["test.true"] }] },
});
await site.startBrine({ salt: withoutSalt ? undefined : NEWEST });
const minions = await site.startCrowd(3, { functions, reconnectMs: 100 });

const timesRun = (jid, fleet = minions) => fleet.map(({ jobs }) => jobs.filter((job) => job.jid === jid).length);
const jidIn = ({ stdout, stderr }) => {
  const [, jid] = stdout.match(/batch command with job ID: (\d{20})/) ?? [];
  if (!jid) throw new Error(`no batch was started: ${stdout}${stderr}`);
  return jid;
};
const saltRun = async (...args) => (await site.runStock(NEWEST, "salt-run", [...args, "--out=json"])).json;
const brineRun = async (...args) => (await site.run("brine-run", [...args, "--out=json"])).json;
const listed = () => decode(readFileSync(site.path("cache/batch_active.p")));

function statePath(jid) {
  const digest = createHash("sha256").update(jid).digest("hex");
  return `cache/jobs/${digest.slice(0, 2)}/${digest.slice(2)}/.batch.p`;
}
const stateOf = (jid) => decode(readFileSync(site.path(statePath(jid))));

/** What stock `salt` does after its first publication, with m1 always the first. */
async function handOver(jid, changes) {
  const now = Date.now() / 1000;
  const state = { jid, fun: "test.true", arg: [], user: "root", driver: "master", batch_size: 1, last_progress: now };
  site.write(statePath(jid), encode({ ...state, active: { m1: now }, pending: ["m2", "m3"], ...changes }));
  await site.fireEvent(`salt/batch/${jid}/new`, { jid });
}

const ASK_SALT = `
from salt.utils import batch_output, batch_state
def run(state):
    payloads = {kind: sorted(getattr(batch_output, kind + "_payload")(state)) for kind in ("new", "progress", "complete", "halted")}
    return {**payloads, "fired": batch_state.progress_batch(state, now=state["created"] + 1e6).publish}
`;
const fieldsOf = ({ data }) =>
  Object.keys(data)
    .filter((name) => name !== "_stamp")
    .sort();
const askSalt = async (state) => (await runPython(NEWEST, ASK_SALT, [state]))[0];

t.test("stock salt's batches all run, once each, across a crash and a restart", { skip: withoutSalt }, async (t) => {
  const jid = jidIn(await site.runStock(NEWEST, "salt", ["--async", "--batch", "1", "*", "gate.wait"]));
  await letThrough();
  await eventually(() => gate.length === 1);
  const status = { jid, fun: "gate.wait", total: 3, completed: 1, active: 1, pending: 1, driver: "master" };
  t.match(await saltRun("batch.list_active"), [status]);
  const salt = await askSalt(stateOf(jid));
  t.same(salt.fired, [], "a stock master that finds it half done fires nothing");

  await site.restartBrine({ signal: "SIGKILL" });
  await letThrough();
  await eventually(() => gate.length === 1);
  await site.restartBrine();
  const bus = await site.listen();
  await letThrough();
  const complete = await bus.waitFor(`salt/batch/${jid}/complete`);
  t.match(complete.data, { jid, completed: 3, failed: 0, total_minions: 3 });
  t.same([complete, ...bus.matching(/\/progress$/)].map(fieldsOf), [salt.complete, salt.progress]);
  t.same([timesRun(jid), listed()], [[1, 1, 1], []]);
});

t.test("stock's runner stops a batch, whoever drives it", { skip: withoutSalt }, async (t) => {
  const bus = await site.listen();
  const jid = jidIn(await site.run("brine", ["--async", "-b", "1", "*", "gate.wait"]));
  await eventually(() => gate.length === 1);
  t.equal(await saltRun("batch.stop", jid), true);
  const halted = await bus.waitFor(`salt/batch/${jid}/halted`);
  t.match(halted.data, { reason: "stop", abandoned_active: ["m1"], abandoned_pending: ["m2", "m3"] });
  const salt = await askSalt(stateOf(jid));
  t.same([...bus.matching(`salt/batch/${jid}/new`), halted].map(fieldsOf), [salt.new, salt.halted]);
  await letThrough();

  const driven = site.runStock(NEWEST, "salt", ["--batch", "1", "*", "gate.wait"]);
  await eventually(() => gate.length === 1);
  const [its] = await eventually(() => listed().length > 0 && listed());
  t.match(stateOf(its), { driver: "cli" });
  await site.fireEvent(`salt/batch/${its}/stop`, { jid: its, reason: "stop" });
  await driven;
  await letThrough();
  t.same([timesRun(jid), timesRun(its).sort(), listed()], [[1, 0, 0], [0, 0, 1], []]);
});

t.test("later batches have the rights and the name of the caller of the first", async (t) => {
  const bus = await site.listen();
  const [allowed, denied] = ["20300101000000000001", "20300101000000000002"];
  for (const jid of [allowed, denied]) {
    await site.publish({ jid, tgt: ["m1"], tgt_type: "list", fun: "test.true", user: "sudo_ada" });
  }
  await handOver(allowed, { pending: ["m2"] });
  await handOver(denied);
  await bus.waitFor(`salt/batch/${allowed}/complete`);
  t.match((await bus.waitFor(`salt/batch/${denied}/halted`)).data, { reason: "not-permitted" });
  t.same(
    [timesRun(allowed), timesRun(denied).slice(1)],
    [
      [1, 1, 0],
      [0, 0],
    ],
  );
  t.equal(minions[1].jobs.find(({ jid }) => jid === allowed).user, "sudo_ada");
  const asAda = await site.run("brine", ["--async", "-b", "1", "*", "test.true"], { env: { SUDO_USER: "ada" } });
  if (process.getuid() === 0) t.equal(asAda.code, 77);
});

t.test("a batch that was left long ago is not taken up", async (t) => {
  const [bus, jid] = [await site.listen(), "20300101000000000003"];
  await handOver(jid, { last_progress: Date.now() / 1000 - 86_400 });
  t.match((await bus.waitFor(`salt/batch/${jid}/halted`)).data, { reason: "stale" });
  t.same(timesRun(jid), [0, 0, 0]);
});

t.test("a minion keeps its place while it runs the job, and a silent one is named", async (t) => {
  const [bus, slow, lost] = [await site.listen(), "20300101000000000004", "20300101000000000005"];
  const asked = () => minions[0].jobs.filter(({ fun, arg }) => fun === "saltutil.find_job" && arg[0] === slow).length;
  await site.publish({ jid: slow, tgt: ["m1"], tgt_type: "list", fun: "gate.wait" });
  await handOver(slow, { timeout: 0.1, gather_job_timeout: 60 });
  await eventually(() => asked() >= 3);
  t.same(timesRun(slow), [1, 0, 0]);
  await letThrough();
  t.match((await bus.waitFor(`salt/batch/${slow}/complete`)).data, { completed: 3 });

  await handOver(lost, { timeout: 0.1, gather_job_timeout: 0.1, failhard: true });
  t.match((await bus.waitFor(`salt/batch/${lost}/halted`)).data, { reason: "failhard", failed: 1 });
  t.same([stateOf(lost).failed, timesRun(lost)], [{ m1: "timeout" }, [0, 0, 0]]);
});

t.test("brine hands over --failhard, --batch-wait and the job's options", async (t) => {
  const bus = await site.listen();
  const start = async (...args) => jidIn(await site.run("brine", ["--async", "-b", "1", "*", ...args]));
  const failing = await start("test.retcode", "3", "--failhard", "--metadata={ticket: 7}");
  t.match((await bus.waitFor(`salt/batch/${failing}/halted`)).data, { reason: "failhard" });
  t.match(minions[0].jobs.at(-1), { jid: failing, arg: [3], metadata: { ticket: 7 } });
  const paused = await start("test.true", "--batch-wait=600");
  const { data } = await bus.waitFor(
    ({ tag, data }) => tag === `salt/batch/${paused}/progress` && data.completed === 1,
  );
  t.match(data, { active: 0, pending: 2 });
  t.same(timesRun(failing), [1, 0, 0]);
});

t.test("a batch is followed across a crash, cancelled, and retried as a batch", async (t) => {
  const jid = jidIn(await site.run("brine", ["--async", "-b", "1", "*", "gate.wait"]));
  const follower = site.start("brine", ["--follow", jid, "--out=txt"]);
  await letThrough();
  await follower.waitForOutput(/m1: through/);
  await eventually(() => gate.length === 1);
  await site.restartBrine({ signal: "SIGKILL" });
  t.match((await brineRun("jobs.waiting"))[jid], { Function: "gate.wait", Sent: ["m2"], Waiting: ["m3"] });
  t.same(await brineRun("jobs.cancel", jid), { cancelled: ["m3"] });
  await letThrough();
  await follower.closed;
  t.match(follower, { exit: { code: 1 }, stdout: /m2: through/, stderr: /m3: did not run: the job was cancelled/ });

  const retried = jidIn(await site.run("brine", ["--retry", jid, "--async"]));
  t.equal((await site.run("brine", ["--retry", jid])).code, 2, "a second retry finds nothing");
  await letThrough();
  t.same(
    [timesRun(jid), timesRun(retried)],
    [
      [1, 1, 0],
      [0, 0, 1],
    ],
  );
});

t.test("a batch whose master died as it halted still names those that it left out", async (t) => {
  const jid = "20300101000000000007";
  const halted = { halted: true, halted_reason: "max-failures", all_minions: ["m2", "m3"], pending: ["m2", "m3"] };
  site.write(statePath(jid), encode({ jid, fun: "test.true", user: "root", driver: "master", ...halted }));
  site.write("cache/batch_active.p", encode([jid]));
  await site.restartBrine({ signal: "SIGKILL" });
  await eventually(() => listed().length === 0);
  t.match(await site.run("brine", ["--retry", jid, "--out=txt"]), { code: 0, stdout: "m2: True\nm3: True\n" });
});

t.test("a round that a stop cuts off is not sent after the restart, since a retry may have taken it", async (t) => {
  const sent = [];
  const host = {
    ...{ canSend: () => true, permits: () => true, groupOf: (id) => id, storedReturn() {}, announce() {} },
    save: () => true,
    send: async (ids) => sent.push(...ids) && "stopping",
  };
  const stored = dict({ pending: ["m1", "m2"], last_progress: Math.floor(Date.now() / 1000) });
  const batch = new Batch(decodeState("1", stored), host);
  batch.step();
  await nextTurn();
  const restarted = new Batch(decodeState("1", encodeState(batch.state)), host);
  restarted.step();
  t.same([sent, restarted.state.pending, restarted.state.haltedReason], [["m1"], ["m2"], undefined]);
});

t.test("a batch whose caller's rights cannot be checked halts after an hour", async (t) => {
  let now = Date.now();
  t.intercept(Date, "now", { value: () => now });
  const host = { canSend: () => true, permits() {}, groupOf: (id) => id, save: () => true };
  const batch = new Batch(decodeState("1", dict({ pending: ["m1"], last_progress: Math.floor(now / 1000) })), host);
  const reasons = [0, 3_599_000, 2000].map((stepMs) => {
    now += stepMs;
    batch.step();
    return batch.state.haltedReason;
  });
  t.strictSame(reasons, [undefined, undefined, "stale"]);
});

t.test("--max-failures counts failed and silent minions, across a restart", async (t) => {
  const site = await createSite(t, { gather_job_timeout: 0.5, brine: { publish: { hold_seconds: 1 } } });
  await site.startBrine();
  const work = [(call) => (call.retcode = 1), functions["gate.wait"], () => new Promise(() => {})];
  const fleet = await site.startCrowd(5, (number) => ({
    reconnectMs: 50,
    functions: {
      "work.do": work[number - 1] ?? (() => true),
      ...(number === 3 && { "saltutil.find_job": () => ({}) }),
    },
  }));
  await (await site.startSimulated("stopped")).stop();
  const start = (...args) => site.run("brine", ["-b", "1", "-t", "3", "--max-failures", ...args]);

  const jid = jidIn(await start("3", "--async", "*", "work.do"));
  await eventually(() => gate.length === 1);
  await site.restartBrine({ signal: "SIGKILL" });
  const bus = await site.listen();
  await letThrough();
  const { data } = await bus.waitFor(`salt/batch/${jid}/halted`);
  t.match(data, { reason: "max-failures", completed: 2, failed: 2, abandoned_pending: ["m4", "m5"] });
  t.same(timesRun(jid, fleet), [1, 1, 1, 0, 0]);
  t.equal(await site.metric("brine_job_targets_missed_total", { state: "did-not-run", reason: "halted" }), 2);
  t.match((await site.run("brine-run", ["jobs.delivery", jid, "--out=json"])).json, {
    m1: { state: "returned" },
    m3: { state: "uncertain" },
    m4: { state: "did-not-run", reason: "halted" },
    stopped: { state: "did-not-run", reason: "down" },
  });

  const driven = await start("40%", "m*", "test.retcode", "3");
  t.match(driven, { code: 3, stderr: /--max-failures: 2 failed.*\n.*not sent the job: 3/ }, "and without --async");
  const hopeless = await start("1", "--async", "-L", "m1,stopped", "test.true");
  t.match(hopeless, { code: 1, stderr: /before any minion was sent the job/ });
});

t.test("a manager gets one state job for all its resources, and answers find_job for them", async (t) => {
  const [bus, slow] = [await site.listen(), "20300101000000000006"];
  await minions[0].ask({ cmd: "_register_resources", resources: { vm: ["r1", "r2"] }, resource_grains: {} });
  const answer = (jid, resource_id) => minions[0].ask({ cmd: "_return", jid, resource_id, return: true, retcode: 0 });
  const job = { tgt: ["r1", "r2"], tgt_type: "list", fun: "state.apply" };
  const { jid } = await site.publish({ ...job, cmd: "brine_batch", batch: { batch_size: 1, timeout_ms: 600_000 } });
  t.same((await bus.waitFor(`salt/job/${jid}/new`)).data.tgt, ["r1", "r2"]);
  for (const id of ["r1", "r2"]) await answer(jid, id);
  t.match((await bus.waitFor(`salt/batch/${jid}/complete`)).data, { completed: 2 });

  await site.publish({ jid: slow, tgt: ["m1"], tgt_type: "list", fun: "gate.wait" });
  await handOver(slow, { active: { r1: Date.now() / 1000 }, pending: [], timeout: 0.1, gather_job_timeout: 600 });
  const asked = () => minions[0].jobs.filter(({ fun, arg }) => fun === "saltutil.find_job" && arg[0] === slow);
  await eventually(() => asked().length >= 3);
  t.same(asked()[0].tgt, ["m1"]);
  await answer(slow, "r1");
  t.match((await bus.waitFor(`salt/batch/${slow}/complete`)).data, { completed: 1, failed: 0 });
  await letThrough();
});

t.test("a batch waits while the resources cannot be read", async (t) => {
  const [broken, jid] = [await createSite(t), "20300101000000000007"];
  broken.write("cache/brine/resources/m1/in-the-way", "");
  const state = { jid, fun: "test.true", driver: "master", pending: ["r1"], last_progress: Date.now() / 1000 };
  broken.write(statePath(jid), encode(state));
  await broken.startBrine();
  const bus = await broken.listen();
  await broken.fireEvent(`salt/batch/${jid}/new`, { jid });
  t.match(await broken.master.waitForLog(/a batch is held/), { jid });
  t.same([bus.matching(`salt/job/${jid}/new`), bus.matching(`salt/batch/${jid}/halted`)], [[], []]);
});

t.test(
  "a master that is not root runs the batch of a root with a strict umask",
  { skip: withoutSalt || withoutOtherUser() },
  async (t) => {
    const site = await createSite(t, { user: "nobody", timeout: 60 });
    const fleet = [await site.createSimulated("m1"), await site.createSimulated("m2")];
    await run("chown", ["-R", "nobody", site.pkiDir]);
    await site.startBrine();
    await Promise.all(fleet.map((minion) => minion.start()));
    const bus = await site.listen();
    const salt = [saltProgram(NEWEST, "salt"), "-c", site.configDir, "--async", "--batch", "1", "*", "test.true"];
    const jid = jidIn(await run("sh", ["-c", 'umask 077 && exec "$@"', "sh", ...salt]));
    await bus.waitFor(`salt/batch/${jid}/complete`);
    t.same(timesRun(jid, fleet), [1, 1]);
  },
);

t.test("a cluster runs a batch once, for minions of any member", { skip: withoutNats }, async (t) => {
  const [first, second] = await startAll(await smallCluster(t, 2, { timeout: 60 }));
  const fleet = [await enrol(first, "a1"), await enrol(second, "b1"), await enrol(second, "b2")];
  const bus = await second.listen();
  const jid = jidIn(await first.run("brine", ["--async", "-b", "1", "*", "test.true"]));
  t.match((await bus.waitFor(`salt/batch/${jid}/complete`)).data, { completed: 3 });
  t.same(
    bus.matching(`salt/job/${jid}/new`).map(({ data }) => data.tgt),
    fleet.map(({ id }) => [id]),
  );

  const paused = jidIn(await first.run("brine", ["--async", "-b", "1", "--batch-wait=600", "*", "test.true"]));
  await bus.waitFor(`salt/job/${paused}/ret/a1`);
  const follower = second.start("brine", ["--follow", paused]);
  await follower.waitForOutput(/a1:/);
  const { json } = await second.run("brine-run", ["jobs.cancel", paused, "--out=json"]);
  t.same(json, { cancelled: ["b1", "b2"] }, "another member can follow and cancel it");
  await follower.closed;
  t.match(follower, { exit: { code: 1 }, stderr: /b2: did not run/ });
  await second.restartBrine();
  t.match(await second.run("brine", ["--retry", paused]), { code: 1, stderr: /retry it there/ }, "but not retry it");
});
