// What the master does later for a caller ends with that caller's rights.
import { readFileSync, rmSync } from "node:fs";
import t from "tap";
import { smallCluster, startAll, withoutNats } from "../cluster/helpers.js";
import { Rig, startRig } from "../delivery/rig.js";
import { audited, auditLines } from "../health/audit-lines.js";
import { createSite, eventually, NEWEST, withoutSalt } from "../support/index.js";
import { PASSWORD } from "../workers/helpers.js";
import { reload } from "./helpers.js";

const REFUSED = "did-not-run: not-permitted";
const sudo = (name) => ({ user: `sudo_${name}` });

async function apply(site, options) {
  site.configure(options);
  const { code, stderr } = await reload(site);
  if (code !== 0) throw new Error(`the reload failed: ${stderr}`);
}

/** Its first round lasts until that minion is made to answer. */
const batch = (rig, ids, caller) =>
  rig.publish(ids, { cmd: "brine_batch", batch: { batch_size: 1, timeout_ms: 600_000 }, ...caller });

t.test("under publisher_acl", async (t) => {
  const anything = { ada: [".*"], bob: [".*"], cy: [".*"], di: [".*"], daemon: [".*"] };
  const rig = await startRig(t, { sudo_acl: true, publisher_acl: anything });
  const { site } = rig;
  const here = await rig.minion("here");
  const web = await rig.minion("web", { isAway: true, grains: { role: "web" } });
  const db = await rig.minion("db", { isAway: true, grains: { role: "db" } });

  await t.test("a reload ends what is no longer allowed, and nothing else", async (t) => {
    const removed = await rig.wait(["here", "web"], sudo("ada"));
    const ordinary = await rig.publish("web", {
      user: "daemon",
      key: readFileSync(site.path("cache/.daemon_key"), "utf8"),
    });
    const blacklisted = await rig.wait("web", sudo("bob"));
    const fewerFunctions = await rig.wait("web", { ...sudo("cy"), fun: "cmd.run" });
    const fewerTargets = await rig.wait(["web", "db"], sudo("cy"));
    const kept = [fewerTargets, await rig.wait("web", sudo("di")), await rig.wait("web")];
    const halted = await batch(rig, ["here", "web"], sudo("ada"));
    const roots = await batch(rig, ["here", "web"]);
    await eventually(() => [removed, halted, roots].every((jid) => here.timesWritten(jid)));

    const publisher_acl = { bob: [".*"], cy: [{ "G@role:web": ["test.*"] }], di: [".*"] };
    await apply(site, { publisher_acl, publisher_acl_blacklist: { users: ["sudo_bob"] } });
    t.strictSame(await rig.states(removed), { here: "uncertain: no-return", web: REFUSED });
    for (const jid of [ordinary, blacklisted, fewerFunctions]) t.strictSame(await rig.states(jid), { web: REFUSED });
    t.strictSame(await rig.states(fewerTargets), { db: REFUSED, web: "waiting" });
    t.match((await rig.bus.waitFor(`salt/batch/${halted}/halted`)).data, { reason: "not-permitted" });
    t.match(await rig.states(halted), { web: REFUSED });
    const line = { event: "refusal", reason: "not-permitted", user: "sudo_ada", fun: "test.ping", minions: 1 };
    t.match(await audited(site, { jid: halted, source: "batch", event: "refusal" }), line);
    t.match(auditLines(site, { jid: ordinary, source: "delivery" }), [{ ...line, user: "daemon" }]);
    t.ok(site.master.log.some(({ jid, reason }) => jid === blacklisted && reason === "not-permitted"));

    await here.answer(roots);
    await web.connect();
    await eventually(() => [...kept, roots].every((jid) => web.timesWritten(jid)));
    t.notOk([removed, ordinary, blacklisted, fewerFunctions, halted].some((jid) => web.timesWritten(jid)));
    for (const jid of [...kept, roots]) await web.answer(jid);
    await web.disconnect();
  });

  await t.test("so does a restart", async (t) => {
    const [waiting, halted] = [await rig.wait("db", sudo("di")), await batch(rig, ["db", "web"], sudo("di"))];
    await rig.bus.waitFor(`salt/job/${halted}/new`);
    site.configure({ publisher_acl: { cy: [{ "G@role:db": [".*"] }] } });
    await rig.restart({ signal: "SIGKILL" });
    await audited(site, { jid: halted, source: "batch", event: "refusal" });
    await audited(site, { jid: waiting, source: "delivery" });
    t.strictSame(await rig.states(waiting), { db: REFUSED });
    t.match(await rig.states(halted), { web: REFUSED });
  });

  await t.test("a job that the config in force allowed stays, whatever becomes of the grains", async (t) => {
    const waiting = await rig.wait("db", sudo("cy"));
    await db.start({ grains: { role: "other" } });
    await db.connect();
    await eventually(() => db.timesWritten(waiting));
    t.strictSame(auditLines(site, { jid: waiting, event: "refusal" }), []);
    await db.answer(waiting);
    await db.disconnect();
    await db.start({ grains: { role: "db" } });
  });

  await t.test("rights that cannot be checked hold the work, and end none", async (t) => {
    const waiting = await rig.wait("db", sudo("cy"));
    await site.master.stop();
    for (const path of ["grains/db.p", "minions/db"])
      rmSync(site.path(`cache/${path}`), { recursive: true, force: true });
    await site.startBrine();
    t.match(await site.master.waitForLog(/a job is held/), { jid: waiting });
    await db.connect();
    await eventually(() => db.probes.length > 0);
    await db.sync();
    await db.sync();
    t.strictSame([await rig.states(waiting), db.timesWritten(waiting)], [{ db: "waiting" }, 0]);
    await db.process.refreshPillar();
    await eventually(() => db.timesWritten(waiting));
  });
});

const NAMES = { "dev*": ["cmd.*"], john_doe: ["test.ping"] };
const AUTH_MODULE = `
def auth(username, password):
    return True

def groups(username, **kwargs):
    return ["ops"] if username.startswith("op") else []

def acl(username, **kwargs):
    return ["test.*"] if username == "listed" else None
`;

t.test("under external_auth", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const auth = (own, shared) => ({
    sharedsecret: PASSWORD,
    external_auth: { own, ...(shared && { sharedsecret: shared }) },
  });
  site.write("auth/own.py", AUTH_MODULE);
  const before = auth({ "ops%": ["test.*", "cmd.*"], ann: [".*"], "*": ["test.true"], ...NAMES }, { sam: [".*"] });
  site.configure({ ...before, auth_dirs: [site.path("auth")], token_expire_user_override: true });
  await site.startBrine({ salt: process.env.BRINE_TEST_RELEASE ?? NEWEST });
  const rig = new Rig(site);
  await rig.minion("web", { isAway: true });
  const as = (username, eauth = "own") => ({ eauth, username, password: PASSWORD });
  const wait = (fun, kwargs) => rig.wait("web", { fun, kwargs, key: "" });
  const { token } = await site.clearRequest({ cmd: "mk_token", ...as("op2") });
  const kept = {
    "a group's": await wait("test.ping", as("op1")),
    "a group's, by a token that is gone": await wait("test.ping", { token }),
    "anyone's": await wait("test.true", as("guest")),
    "anyone's, beside a pattern that Salt does not take for one": await wait("test.true", as("dev1")),
    "of a name that Salt takes for a pattern": await wait("test.ping", as("john.doe")),
    "a module's": await wait("test.ping", as("listed")),
  };
  const ended = {
    "a narrowed group's": await wait("cmd.run", as("op1")),
    "a narrowed group's, by a token": await wait("cmd.run", { token }),
    "a removed user's": await wait("test.ping", as("ann")),
    "a removed module's": await wait("test.ping", as("sam", "sharedsecret")),
  };
  const halted = await batch(rig, ["web"], { fun: "cmd.run", kwargs: as("op1"), key: "" });
  const stored = readFileSync(site.path("cache/brine/deliveries"), "utf8");
  t.notOk(stored.includes(token) || stored.includes(PASSWORD));
  rmSync(site.path("cache/tokens"), { recursive: true });

  await apply(site, auth({ "ops%": ["test.*"], "*": ["test.true"], ...NAMES }));
  for (const [whose, jid] of Object.entries(kept)) t.strictSame(await rig.states(jid), { web: "waiting" }, whose);
  for (const [whose, jid] of Object.entries(ended)) t.strictSame(await rig.states(jid), { web: REFUSED }, whose);
  t.match(await audited(site, { jid: halted, source: "batch", event: "refusal" }), { user: "op1" });

  await apply(site, { permissive_acl: true });
  t.strictSame(await rig.states(kept["anyone's"]), { web: REFUSED }, "Salt then gives nothing by *");
  const afresh = await wait("test.true", as("guest")).catch(() => "refused");
  t.equal(afresh, "refused");
});

t.test("in a cluster, only a config that was read after the job ends it", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2, { sudo_acl: true, publisher_acl: { bob: [".*"] } });
  const [one, two] = (await startAll(cluster)).map((site) => new Rig(site));
  const laptop = await two.minion("laptop", { isAway: true });
  await two.minion("desktop", { isAway: true });
  await apply(one.site, { publisher_acl: { ada: [".*"], bob: [".*"] } });
  const jid = await one.wait(["laptop", "desktop"], sudo("ada"));
  await laptop.connect();
  await eventually(() => laptop.timesWritten(jid), { what: "the member that has yet to reload to send it" });
  await laptop.answer(jid);

  await apply(two.site, { publisher_acl: { bob: ["test.*"] } });
  await eventually(async () => (await one.states(jid)).desktop === REFUSED);
  t.match(auditLines(two.site, { jid, reason: "not-permitted" }), [{ user: "sudo_ada" }]);

  await laptop.disconnect();
  const held = await one.wait("laptop", sudo("bob"));
  await apply(two.site, { publisher_acl: { bob: [{ "N@undefined": [".*"] }] } });
  const probes = laptop.probes.length;
  await laptop.connect();
  await eventually(() => laptop.probes.length > probes);
  for (let turn = 0; turn < 3; turn++) await laptop.sync();
  t.strictSame(await one.states(held), { laptop: "waiting" }, "a member that cannot tell holds it");
  await apply(two.site, { publisher_acl: { bob: [".*"] } });
  await eventually(() => laptop.timesWritten(held));
});
