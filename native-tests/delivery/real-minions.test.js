// Each job appends its minion's id to a file, so the file says how often it ran, whatever the master believes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { startProxiedFleet } from "../../harness/proxied-fleet.js";
import { prepareMinion } from "../../harness/real-minion.js";
import { rotations } from "../keys/helpers.js";
import {
  brineProgram,
  createSite,
  eventually,
  NEWEST,
  run,
  saltProgram,
  signal,
  startProxy,
  withoutSalt,
} from "../support/index.js";

const CUT_MS = 2000;
/** With no salt-minion beside it, the syndic of 3008 is slow to start. */
const SYNDIC_RELEASE = "3007";

t.test("real minions of all four releases run a job exactly once", { skip: withoutSalt }, async (t) => {
  const upper = await createSite(t, {
    order_masters: true,
    syndic_wait: 1,
    timeout: 90,
    brine: { syndics: ["relay"] },
  });
  const site = await createSite(t, {
    minimum_auth_version: 2,
    timeout: 90,
    state_events: true,
    syndic_master: "127.0.0.1",
    syndic_master_port: upper.ports.request,
    syndic_event_forward_timeout: 0.1,
    // Stock `salt` sends no deadline, and a slow host can take longer than the default to restart the master.
    brine: { publish: { hold_seconds: 90, absent_seconds: 600 }, keys: { rotation_gap_seconds: 0 } },
  });
  await site.startBrine({ salt: NEWEST });
  const fleet = await startProxiedFleet(site, { grains: { role: "laptop" } });
  const ids = fleet.map(({ id }) => id).sort();
  const each = (action) => Promise.all(fleet.map(action));
  const cutLinks = () => each(({ link }) => link.disconnect());
  const restoreLinks = () => each(({ link }) => link.restore());

  const append = (name, then = ":") => ["cmd.shell", `echo $MINION >> ${site.write(name, "")}; ${then}`];
  const ranOn = (name) => readFileSync(site.path(name), "utf8").split("\n").filter(Boolean).sort();
  const jidIn = ({ stdout }) => stdout.match(/\d{20}/)[0];
  const statesOf = async (jid) => {
    const { json } = await site.run("brine-run", ["jobs.delivery", jid, "--out=json"]);
    return ids.map((id) => json[id].state);
  };

  /** Resolves once the master has accepted the command's job, which then goes on. */
  async function launch(command, name, args = [], from = site) {
    const bus = await from.listen();
    const ended = command(["m*", ...append(name), ...args]);
    await bus.waitFor(({ tag, data }) => tag.endsWith("/new") && String(data.arg).includes(site.path(name)));
    bus.close();
    return { name, ended };
  }
  const brine = (args) => site.run("brine", args);
  const salt = (args) => site.runStock(NEWEST, "salt", args);
  const launchBoth = (name, args) =>
    Promise.all([launch(brine, `${name}.brine`, args), launch(salt, `${name}.salt`, args)]);

  /** A minion starts its jobs in order, so one that was sent late or again has been started before this one. */
  async function settle() {
    const { code, stderr } = await brine(["m*", "cmd.shell", "sleep 0.3"]);
    if (code !== 0) throw new Error(`the fleet does not answer: ${stderr}`);
  }
  async function ranOnce(t, jobs) {
    for (const { name, ended } of jobs) t.match(await ended, { code: 0 }, `${name} hears from all`);
    await settle();
    for (const { name } of jobs) t.same(ranOn(name), ids, `${name} ran once on each`);
  }
  await settle();

  await t.test("after a cut of the link", async (t) => {
    await cutLinks();
    const jobs = await launchBoth("cut");
    await sleep(CUT_MS);
    await restoreLinks();
    await ranOnce(t, jobs);
  });

  await t.test("after a link that swallows the job and then breaks", async (t) => {
    const gate = site.path("gate");
    const running = brine(["m*", ...append("running", `until [ -e ${gate} ]; do sleep 0.2; done`)]);
    await eventually(() => ranOn("running").length === ids.length);
    const before = await each(({ link }) => link.swallow() ?? link.swallowedBytes);
    const jobs = await launchBoth("swallowed");
    await eventually(() => fleet.every(({ link }, at) => link.swallowedBytes > before[at] + 1000));
    await restoreLinks();
    await Promise.all(jobs.map(({ ended }) => ended));
    site.write("gate", "");
    await ranOnce(t, [...jobs, { name: "running", ended: running }]);
  });

  await t.test("across two quick rotations", async (t) => {
    async function rotate() {
      const before = rotations(site);
      site.write("cache/.dfn", "", { mode: 0o400 });
      await site.publish({ tgt: ids, tgt_type: "list" });
      await eventually(() => rotations(site) > before);
    }
    await each(({ minion }) => minion.freeze());
    await rotate();
    const jobs = await launchBoth("rotated");
    await rotate();
    await each(({ minion }) => minion.thaw());
    await ranOnce(t, jobs);
  });

  await t.test("after SIGKILL of the publish daemon", async (t) => {
    const [daemon] = site.master.descendants(/publish-daemon/);
    await cutLinks();
    const before = await launchBoth("before-daemon");
    signal(daemon, "SIGKILL");
    const after = await launch(brine, "after-daemon");
    await restoreLinks();
    await ranOnce(t, [...before, after]);
  });

  await t.test("after SIGKILL of the master", async (t) => {
    await cutLinks();
    const before = await launch(brine, "before-master.brine");
    // Stock `salt` does not outlive its master's event bus.
    await salt(["--async", "m*", ...append("before-master.salt")]);
    await site.restartBrine({ signal: "SIGKILL" });
    const after = await launch(brine, "after-master");
    await restoreLinks();
    await ranOnce(t, [before, after]);
    t.same(ranOn("before-master.salt"), ids);
  });

  await t.test("and not at all once the caller has been told that it did not, until it is retried", async (t) => {
    await cutLinks();
    const jobs = await launchBoth("late", ["-t", "1", "--show-jid"]);
    const [ours, stock] = await Promise.all(jobs.map(({ ended }) => ended));
    await restoreLinks();
    await settle();
    for (const id of ids) t.match(ours.stderr, `${id}: did not run`);
    t.equal(stock.stdout.match(/Minion did not return/g).length, ids.length);
    t.same(
      jobs.map(({ name }) => ranOn(name)),
      [[], []],
    );
    t.same(await statesOf(jidIn(ours)), Array(ids.length).fill("did-not-run"));
    await ranOnce(t, [{ name: "late.brine", ended: brine(["--retry", jidIn(ours)]) }]);
  });

  await t.test("when the job restarts the minion, and when the minion was off", async (t) => {
    for (const { id, minion } of fleet) site.write(`${id}.pid`, String(minion.pid));
    const within = ["--async", "--deliver-within", "8h"];
    const killsMinion = append("restart", `kill -KILL -$(cat ${site.dir}/$MINION.pid)`);
    const restart = jidIn(await brine([...within, "m*", ...killsMinion]));
    await each(({ minion }) => minion.exited.then(() => minion.kill()));

    const waiting = jidIn(await brine([...within, "m*", ...append("waiting")]));
    await brine([...within, "-G", "role:laptop", ...append("unmatched")]);
    await site.restartBrine({ signal: "SIGKILL" });
    t.same(await statesOf(waiting), Array(ids.length).fill("waiting"));
    const followed = site.run("brine", ["--follow", waiting], { timeoutMs: 300_000 });
    await each((member) => member.start({ grains: { role: "server" } }));
    await ranOnce(t, [{ name: "waiting", ended: followed }]);
    const { json } = await site.run("brine-run", ["jobs.lookup_jid", waiting, "--out=json"]);
    t.same(Object.keys(json), ids, "the returns are under the first jid");
    t.same(ranOn("restart"), ids, "a new process is not sent the job that ended the old one");
    t.notOk((await statesOf(restart)).includes("did-not-run"));
    t.same(ranOn("unmatched"), [], "a minion whose grain has changed runs nothing");
  });

  await t.test("and a terminal shows each state as it ends", async (t) => {
    site.write("files/two.sls", "fine: test.succeed_with_changes\nbroken: test.fail_without_changes\n");
    const words = [...brineProgram("brine"), "-c", site.configDir, "m*", "state.apply", "two"];
    const command = words.map((word) => `'${word}'`).join(" ");
    const { stdout } = await run("script", ["-qec", command, "/dev/null"], { env: { TERM: "xterm", NO_COLOR: "1" } });
    for (const id of ids) {
      for (const line of ["[1/2] changed fine", "[2/2] failed broken: Failure!"]) t.match(stdout, `${id} ${line}`);
    }
  });

  await t.test("through a syndic", async (t) => {
    await upper.startBrine();
    const uplink = await startProxy(upper, upper.ports.publish);
    // A syndic reads the master's and the minion's file of one folder.
    const config = { root_dir: site.dir, grains_cache: false, publish_port: uplink.port };
    const relay = await prepareMinion(site, "relay", { accept: false, config });
    upper.acceptKey("relay", relay.publicKey);
    site.write("etc/minion", readFileSync(join(relay.dir, "minion")));
    site.spawn(saltProgram(SYNDIC_RELEASE, "salt-syndic"), ["-c", site.configDir, "-l", "info"]);
    const subscribed = async (count) => (await upper.metric("brine_subscribers")) === count;
    await eventually(() => subscribed(1), { timeoutMs: 180_000 });
    const above = (args) => upper.run("brine", args);
    // It subscribes a moment before it relays.
    await eventually(async () => (await above(["m*", "test.ping"])).code === 0, { timeoutMs: 180_000 });

    await cutLinks();
    const below = await launch(above, "cut-below", [], upper);
    await sleep(CUT_MS);
    // The syndic has passed the job on, and would do so again.
    uplink.disconnect();
    await eventually(() => subscribed(0));
    const missed = await launch(above, "cut-above", [], upper);
    await restoreLinks();
    await sleep(CUT_MS);
    await uplink.restore();
    await ranOnce(t, [below, missed]);
  });
});
