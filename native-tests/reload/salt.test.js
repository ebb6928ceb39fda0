import { rmSync, utimesSync } from "node:fs";
import t from "tap";
import { createSite, eventually, isAlive, NEWEST, signal, withoutSalt } from "../support/index.js";
import { logins, PASSWORD, pillarOf } from "../workers/helpers.js";
import { reload, status, withGate } from "./helpers.js";

const RELEASE = process.env.BRINE_TEST_RELEASE ?? NEWEST;

const noting = (version) => `#!py
import os
def run():
    with open(os.path.join(__opts__["root_dir"], "ledger"), "a") as file:
        print(tag, "${version}", file=file)
    return {}
`;

t.test("a reload in Salt's processes", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { log_level: "debug", nodegroups: { first: "*" }, loop_interval: 1 });
  const gate = withGate(site);
  for (const folder of ["pillar", "pillar2"]) {
    site.write(`${folder}/top.sls`, "base: {'*': [a]}");
    site.write(`${folder}/a.sls`, `from: {{ "${folder}" }}`);
  }
  // With the same time, which is all that Salt's cache of hashes looks at.
  utimesSync(site.write("files/note.sls", noting("old")), 1, 1);
  utimesSync(site.write("files2/note.sls", noting("new")), 1, 1);
  site.configure({ schedule: { groups: { function: "gate.groups", seconds: 2 } } });
  const master = await site.startBrine({ salt: RELEASE, env: { GROUP: "L@web1" } });
  const minion = await site.startSimulated("web1");
  const logIn = () =>
    site.clearRequest({ cmd: "mk_token", eauth: "sharedsecret", username: "ann", password: PASSWORD });
  t.strictSame(await pillarOf(minion), { from: "pillar" });
  t.equal(await logIn(), "");
  t.strictSame(
    master.log.filter(({ msg }) => /read during the start/.test(msg)),
    [],
    "no part keeps a reloadable option",
  );
  const [, scheduler] = (await gate.noted("groups")).split(" ");

  await t.test("starts the first reactor, and lets users log in", async (t) => {
    const reactor = [{ "note/*": ["salt://note.sls"] }, { gate: [gate.reaction] }];
    site.configure({ reactor, ...logins({ ann: ["test.ping"] }) });
    t.has(await reload(site), { code: 0 });
    await site.fireEvent("note/first", {});
    t.equal(await gate.noted("note/first"), "note/first old");
    t.match(await logIn(), { name: "ann" });
  });

  await t.test("loses no event, and cuts no runner short", async (t) => {
    await site.fireEvent("gate", { name: "reaction" });
    await gate.call("gate.wait", { name: "api" });
    await Promise.all(["begun reaction", "begun api"].map(gate.noted));
    const roots = { file_roots: { base: [site.path("files2")] }, pillar_roots: { base: [site.path("pillar2")] } };
    site.configure({ ...roots, nodegroups: { second: "*" } });
    let outcome;
    const reloading = reload(site).then((result) => (outcome = result));
    const tags = [];
    await eventually(
      async () => {
        await site.fireEvent(tags[tags.push(`note/stream/${tags.length}`) - 1], {});
        return outcome;
      },
      { intervalMs: 20, timeoutMs: 90_000 },
    );
    t.has(await reloading, { code: 0 });
    await site.fireEvent("note/last", {});
    t.equal(await gate.noted("note/last"), "note/last new", "the new reactor does not wait for the old one's runner");
    t.strictSame(
      gate.lines("note/stream/").map((line) => line.split(" ")[0]),
      tags,
    );
    t.strictSame(await pillarOf(minion), { from: "pillar2" });

    const { pid } = (await status(site)).runners.find(({ source }) => source === "reactor");
    for (const name of ["reaction", "api"]) gate.open(name);
    for (const name of ["reaction", "api"]) t.equal(await gate.noted(`ended ${name}`), `ended ${name} {'web1': True}`);
    await eventually(() => !isAlive(pid), { what: "the old reactor to end" });
    t.equal(await site.metric("brine_service_events_lost_total"), 0);
    t.equal(await site.metric("brine_runners_cut_short_total"), 0);
    t.equal(await site.metric("brine_salt_service_ends_total"), 0);
    t.ok(await gate.noted(`groups ${scheduler} ['second'] ['second']`), "the schedule goes on, with the new options");
  });

  await t.test("keeps what is not reloaded from a worker that starts later", async (t) => {
    site.configure({ nodegroups: { third: "*" }, pillar_roots: { base: [site.path("pillar")] } });
    const broken = site.write("etc/master.d/broken.conf", "nodegroups: {");
    const workers = async () => (await status(site)).salt_workers.workers;
    for (const { pid } of await workers()) signal(pid, "SIGKILL");
    await eventually(async () => (await workers()).length === 0);
    t.strictSame(await pillarOf(minion), { from: "pillar2" });
    await gate.call("gate.groups");
    const line = await eventually(() => gate.lines("groups").find((its) => !its.startsWith(`groups ${scheduler} `)));
    t.match(line, "['second'] ['second']");
    rmSync(broken);
  });

  await t.test("looks sdb:// values up, and fails on one that leads nowhere", async (t) => {
    site.configure({ environ: { driver: "env" }, nodegroups: { second: "sdb://nowhere/GROUP" } });
    t.match(await reload(site), { code: 1, stderr: /SDB_FAILED/ });
    site.configure({ nodegroups: { second: "sdb://environ/GROUP" } });
    t.has(await reload(site), { code: 0 });
    t.strictSame((await site.publish({ tgt: "second", tgt_type: "nodegroup" })).minions, ["web1"]);
    site.configure({ nodegroups: { second: "*" } });
  });

  await t.test("ends the last reactor, and the log-ins", async (t) => {
    site.configure({ reactor: undefined, external_auth: undefined });
    t.has(await reload(site), { code: 0 });
    t.equal(await logIn(), "");
    t.notOk("engine reactor" in (await status(site)).salt_workers.services);
    t.match((await site.health("/readyz?verbose")).body, "[+] salt-services: schedule running");
    t.strictSame(
      master.log.filter(({ level, msg }) => level === "error" && !/call to Salt|not reloaded/.test(msg)),
      [],
    );
  });
});
