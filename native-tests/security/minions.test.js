// What an accepted minion cannot do to other minions or to the master.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { JobCacheReader } from "../../dist/jobs/cache-reader.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack } from "../../dist/wire/codec.js";
import { createSite, eventually, newKeyPair, runOrThrow } from "../support/index.js";
import { answersJobs, BAD_LOAD, eventsOf, filesUnder, MIB, NONCE, sendOnce } from "./helpers.js";

const JID = "20260101000000000000";
const COMMANDS_WITH_TOKEN = [
  ...["_minion_event", "_mine", "_mine_get", "_mine_delete", "_mine_flush", "_master_tops", "_file_recv"],
  ...["minion_pub", "minion_publish", "minion_runner", "pub_ret", "revoke_auth", "_register_resources"],
];
const ALL_COMMANDS = [...COMMANDS_WITH_TOKEN, "_pillar", "_return", "_syndic_return", "_serve_file", "_master_opts"];

t.test("a fleet with one minion in bad hands", async (t) => {
  const site = await createSite(t, {
    minimum_auth_version: 2,
    file_recv: true,
    file_recv_max_size: 1,
    order_masters: true,
    peer: { trusted: ["test.ping"], narrow: [{ "web*": ["test.ping"] }] },
    brine: { syndics: ["syndic1"] },
  });
  site.configure({ file_roots: { base: [site.path("files")], __env__: [site.path("envs/__env__")] } });
  site.write("files/motd", "hello");
  site.write("envs/dev/motd", "hello");
  site.write("pillar/top.sls", "base: {db1: [db], 'id:db1': [{match: grain}, db]}");
  site.write("pillar/db.sls", "password: hunter2");
  await site.startBrine();
  const bus = await site.listen();
  const cache = new JobCacheReader(loadConfig(site.configDir));
  const evilKeys = await newKeyPair();
  const signedIn = (id, options) => site.startSimulated(id, { subscribe: false, ...options });
  const [db1, evil] = [await site.startSimulated("db1"), await signedIn("evil", { keys: evilKeys })];
  const evil2 = await signedIn("evil2", { keys: evilKeys, protocol: 2 });
  const tagsOf = async (action) => (await eventsOf(site, bus, action)).map(({ tag }) => tag);
  const giveBack = (minion, more) => minion.ask({ cmd: "_return", jid: JID, fun: "test.ping", return: true, ...more });
  const fire = (minion, tag, data = {}) => minion.ask({ cmd: "_minion_event", tag, data, pretag: null });
  const fireList = (minion, tag, data = {}, pretag = null) =>
    minion.ask({ cmd: "_minion_event", events: [{ tag, data }], pretag });
  const strayFiles = () => filesUnder(site.dir).filter((path) => path.includes("escaped"));

  await t.test("every command checks the token, and that the ids agree (CVE-2024-38822)", async (t) => {
    const othersToken = db1.session.identity.keys.tok;
    for (const cmd of ALL_COMMANDS) {
      const replies = [
        await sendOnce(evil, { cmd, tok: undefined }),
        await sendOnce(evil, { cmd, tok: othersToken }),
        await sendOnce(evil, { cmd, id: undefined }),
        await sendOnce(evil, { cmd, id: "db1", tok: othersToken }),
        await sendOnce(evil, { cmd, id: "db1", tok: othersToken }, { id: "db1" }),
      ];
      t.strictSame(replies, Array(5).fill(BAD_LOAD), cmd);
    }
  });

  await t.test("each minion has a session key of its own (CVE-2024-38823)", async (t) => {
    const [own, other] = ["evil", "db1"].map((id) => readFileSync(site.path("cache/sessions", id), "utf8"));
    t.equal(new Set([own, other, evil.session.shared.keyString]).size, 3);
    const load = evil.session.shared.seal(
      pack({ cmd: "_file_envs", id: "db1", tok: db1.session.identity.keys.tok, nonce: NONCE }),
    );
    t.equal(await evil.send({ enc: "aes", load, version: 3, id: "db1" }), BAD_LOAD, "the shared key will not do");
  });

  await t.test("a minion cannot read another's pillar, whatever its grains claim", async (t) => {
    t.strictSame(toPlain(await db1.pillar()), { password: "hunter2" });
    t.strictSame(toPlain(await evil.pillar({ grains: { id: "db1" } })), {});
    t.equal(await sendOnce(evil, { cmd: "_pillar", id: "db1", grains: {} }), BAD_LOAD);
    for (const path of ["../pillar/db.sls", site.path("cache/pillar/db1.p")]) {
      t.equal((await evil.ask({ cmd: "_serve_file", path, saltenv: "base", loc: 0 })).data, "");
    }
  });

  await t.test("once an id has used protocol 3, protocol 2 is refused for it", async (t) => {
    for (const cmd of ["_pillar", "_return"]) {
      t.equal(await sendOnce(evil2, { cmd, id: "db1", tok: undefined, grains: {}, jid: JID, return: 1 }), BAD_LOAD);
    }
    // Writing its key again would empty the file for a moment, which the master may take for another key.
    const downgraded = await site.createSimulated("db1", { protocol: 2, accept: false });
    await t.rejects(downgraded.session.signIn(), /bad load/);
    t.equal(await site.metric("brine_refused_requests_total", { reason: "protocol-downgrade" }), 3);
    t.strictSame(await evil2.ask({ cmd: "_file_list", saltenv: "base" }), ["motd"], "others may go on using it");
  });

  await t.test("protocol 2 needs the token wherever minions send one", async (t) => {
    await signedIn("old", { protocol: 2 });
    for (const cmd of COMMANDS_WITH_TOKEN) {
      t.equal(await sendOnce(evil2, { cmd, id: "old", tok: undefined }), BAD_LOAD, cmd);
      t.equal(await sendOnce(evil2, { cmd, id: "old" }), BAD_LOAD);
    }
    t.equal(await sendOnce(evil2, { cmd: "_return", id: "nobody", tok: undefined }), BAD_LOAD, "and a known id");
  });

  await t.test("file requests stay under a root (CVE-2024-22232)", async (t) => {
    const secret = site.write("secret", "not for minions");
    const paths = [secret, "../secret", "a/../../secret", "|../secret", `|${secret}`, "..//secret", "motd\0"];
    for (const path of paths) {
      const ask = (cmd) => evil.ask({ cmd, path, saltenv: "base", loc: 0 });
      const replies = [await ask("_serve_file"), await ask("_file_hash"), await ask("_file_find")];
      t.strictSame(replies, [{ data: "", dest: "" }, "", { path: "", rel: "" }], JSON.stringify(path));
    }
    t.equal((await evil.ask({ cmd: "_serve_file", path: "motd", saltenv: "base", loc: 0 })).data, "hello");
  });

  await t.test("a saltenv leads into no other folder (CVE-2025-22240)", async (t) => {
    for (const saltenv of ["..", "dev/../..", "../pillar", site.dir, ".", ""]) {
      t.strictSame(await evil.ask({ cmd: "_file_list", saltenv }), [], saltenv);
      t.equal(await evil.ask({ cmd: "_file_hash", path: "secret", saltenv }), "");
      t.equal(await evil.ask({ cmd: "_file_hash", path: `secret?saltenv=${saltenv}`, saltenv: "dev" }), "");
    }
    t.strictSame(await evil.ask({ cmd: "_file_list", saltenv: "dev" }), ["motd"]);
  });

  await t.test("a pushed file stays in the minion's folder and within its size (CVE-2024-38824)", async (t) => {
    const push = (path, more) => evil.ask({ cmd: "_file_recv", path, loc: 0, data: "x", ...more });
    const paths = [["..", "escaped"], ["../../db1/files/escaped"], [site.path("escaped")], ["", "escaped"], "escaped"];
    for (const path of paths) t.equal(await push(path), false, JSON.stringify(path));
    t.equal(await push(["escaped"], { loc: -1 }), false);
    t.equal(await push(["escaped"], { loc: MIB }), false);
    t.equal(await push(["escaped"], { data: Buffer.alloc(MIB + 1), size: 1 }), false);
    t.strictSame(strayFiles(), []);
    t.equal(await push(["etc", "hosts"]), true);
    t.equal(readFileSync(site.path("cache/minions/evil/files/etc/hosts"), "utf8"), "x");
  });

  await t.test("no pillarenv or resource names a path in the cache (CVE-2025-22238)", async (t) => {
    for (const pillarenv of ["../../escaped", "x/../../escaped", site.path("escaped")]) {
      t.match(toPlain(await evil.pillar({ pillarenv }))._errors, [/not the name of an environment/]);
    }
    const resources = { "../escaped": ["a"], vm: ["../../escaped", "x/escaped"] };
    const resource_grains = { "../escaped:a": {}, "vm:../../escaped": {}, "vm:x/escaped": {} };
    await evil.ask({ cmd: "_register_resources", resources, resource_grains });
    t.strictSame(strayFiles(), []);
  });

  await t.test("reserved tags are refused in both forms, and after the pretag (CVE-2025-22239)", async (t) => {
    const reserved = [
      ...["publish", "new", "return", "ret/db1", "ret/evil", "prog/db1/0"].map((end) => `salt/job/${JID}/${end}`),
      ...["key", "auth", "cloud/x/created", "run/1/new", "run/1/ret", "cluster/x"].map((end) => `salt/${end}`),
      ...["wheel/1/new", "wheel/1/return", "wheel/1/ret", "minion/db1/start"].map((end) => `salt/${end}`),
      ...["salt/jobs/publish", "salt/reactors/manage/add", "key", JID, "syndic/syndic1/x", "minion/refresh/db1"],
    ];
    const tags = await tagsOf(async () => {
      for (const tag of reserved) {
        await fire(evil, tag);
        await fireList(evil, tag);
      }
      await fireList(evil, "key", {}, "salt");
      await fireList(evil, "ret/db1", {}, `salt/job/${JID}`);
      await fire(evil, "myapp/deployed");
    });
    t.strictSame(tags, ["ret/db1", "myapp/deployed"]);
  });

  await t.test("a tag cannot smuggle in data with a blank line", async (t) => {
    await evil.ask({ cmd: "_register_resources", resources: { vm: ["a\n\nb"] } });
    const tags = await tagsOf(async () => {
      for (const tag of ["a\n\nb", "a\n"]) await fire(evil, tag);
      await fireList(evil, "a", {}, "b\n\n");
      await giveBack(evil, { jid: "1\n\n" });
      await giveBack(evil, { resource_id: "a\n\nb" });
    });
    t.strictSame(tags, []);
  });

  await t.test("a minion cannot return or speak for another", async (t) => {
    const tags = await tagsOf(async () => {
      await sendOnce(evil, { cmd: "_return", id: "db1", jid: JID, return: true });
      await giveBack(evil, { resource_id: "db1" });
      await giveBack(evil, { jid: `${JID}/ret/db1` });
      await fireList(evil, "myapp/deployed", { id: "db1" });
      await fire(evil, `salt/state_result/${JID}/db1/nginx`);
      await fireList(evil, `salt/job/${JID}/prog/evil/0`, { id: "behind-a-syndic", return: true });
    });
    t.strictSame(tags, []);
    t.equal(cache.returns(JID).size, 0);
    const own = `salt/state_result/${JID}/evil/nginx`;
    t.strictSame(await tagsOf(() => fire(evil, own)), [own]);
  });

  await t.test("resource_id is taken only from the minion that registered it", async (t) => {
    for (const minion of [db1, evil]) await minion.ask({ cmd: "_register_resources", resources: { vm: ["vm1"] } });
    t.strictSame(await tagsOf(() => giveBack(evil, { resource_id: "vm1" })), []);
    t.strictSame(await tagsOf(() => fireList(evil, "myapp/deployed", { id: "vm1" })), []);
    t.strictSame(await tagsOf(() => giveBack(db1, { resource_id: "vm1" })), [`salt/job/${JID}/ret/vm1`]);
  });

  const syndic = await signedIn("syndic1");
  const relay = (minion, id, from = minion.id) =>
    minion.ask({ cmd: "_syndic_return", load: [{ id: from, jid: JID, return: { [id]: { return: true } } }] });

  await t.test("only a configured syndic relays returns and events, and no orders", async (t) => {
    const relayEvent = (minion, tag) => fireList(minion, tag, {}, `syndic/${minion.id}`);
    t.strictSame(await tagsOf(() => relay(evil, "far1")), []);
    t.strictSame(await tagsOf(() => relayEvent(evil, "salt/auth")), []);
    t.strictSame(await tagsOf(() => relay(syndic, "far1")), [`salt/job/${JID}/ret/far1`]);
    t.strictSame(await tagsOf(() => relayEvent(syndic, "salt/auth")), ["syndic/syndic1/salt/auth", "salt/auth"]);
    t.strictSame(await tagsOf(() => relayEvent(syndic, "salt/key")), ["syndic/syndic1/salt/key"]);
  });

  await t.test("a syndic names no file (CVE-2024-22231)", async (t) => {
    await relay(syndic, "far2", "../../escaped");
    await relay(syndic, "../../escaped");
    t.strictSame(strayFiles(), []);
    t.strictSame(readdirSync(site.path("cache/syndics")), ["syndic1"]);
  });

  await t.test("nothing on the event bus causes a publication (CVE-2025-22236)", async (t) => {
    const job = { fun: "test.echo", arg: ["evil"], tgt: "*", tgt_type: "glob", jid: JID, ret: "", __peer_id: "x" };
    await fireList(evil, `salt/job/${JID}/publish`, job);
    await fireList(syndic, `salt/job/${JID}/publish`, job, "syndic/syndic1");
    await site.fireEvent(`salt/job/${JID}/publish`, job);
    for (const cmd of ["minion_pub", "minion_publish"]) t.strictSame(await evil.ask({ cmd, ...job, jid: "" }), {});
    await answersJobs(site, db1);
    t.strictSame([...new Set(db1.jobs.map(({ fun }) => fun))], ["test.ping"]);
  });

  const peerPing = (minion, tgt) => minion.ask({ cmd: "minion_pub", fun: "test.ping", arg: [], tgt });

  await t.test("a target that matches nobody satisfies no ACL above syndics (CVE-2022-22941)", async (t) => {
    const narrow = await signedIn("narrow");
    await signedIn("web1");
    t.strictSame(await peerPing(narrow, "behind-a-syndic"), {});
    t.strictSame(await peerPing(narrow, "db1"), {});
    t.strictSame((await peerPing(narrow, "web1")).minions, ["web1"]);
  });

  await t.test("pub_ret takes a valid jid of the caller's, in a regular file (CVE-2025-22242)", async (t) => {
    const trusted = await signedIn("trusted");
    const { jid } = await peerPing(trusted, "db1");
    await eventually(async () => (await trusted.ask({ cmd: "pub_ret", jid })).db1);
    const folder = site.path("cache/publish_auth");
    symlinkSync(site.write("cache/claim", "evil"), join(folder, JID));
    await runOrThrow("mkfifo", [join(folder, "1")]);
    mkdirSync(join(folder, "2"));
    for (const asked of [jid, "../claim", JID, "1", "2"]) {
      t.strictSame(await evil.ask({ cmd: "pub_ret", jid: asked }), {}, asked);
    }
  });

  await t.test("an id that is one of the job cache's own names harms no job", async (t) => {
    const { jid } = await site.publish({ tgt: "nobody" });
    for (const id of ["nocache", "jid", "endtime"]) await giveBack(await signedIn(id), { jid });
    await giveBack(db1, { jid });
    t.strictSame([...cache.returns(jid).keys()].sort(), ["db1", "endtime", "jid", "nocache"]);
  });

  await t.test("a minion does not choose the size of the events it causes", async (t) => {
    const states = { "cmd_|-a_|-a_|-run": { result: false } };
    const manyFields = Object.fromEntries(Array.from({ length: 5000 }, (_, n) => [String(n).padEnd(500), 1]));
    const events = await eventsOf(site, bus, async () => {
      await giveBack(evil, { fun: "state.sls", retcode: 2, return: states, user: "x".repeat(100_000) });
      await fireList(evil, "myapp/wide", { ...manyFields, id: "evil" });
    });
    const small = events.filter(({ raw }) => raw.length < 1000).map(({ tag }) => tag);
    t.strictSame(small, ["cmd.run", `salt/job/${JID}/sub/evil/error/state.sls`, "myapp/wide"]);
    t.has(events.at(-1).data, { id: "evil", brine_trimmed: true });
  });

  await t.test("a key must be accepted now, and its session key goes with it (CVE-2024-38822)", async (t) => {
    const changes = {
      deleted: (id) => rmSync(site.path("pki/minions", id)),
      replaced: (id) => site.acceptKey(id, evilKeys.publicKey),
      rejected: (id) => site.write(`pki/minions_rejected/${id}`, evilKeys.publicKey),
    };
    for (const [id, change] of Object.entries(changes)) {
      const minion = await signedIn(id);
      t.not(await sendOnce(minion, { cmd: "_file_envs" }), BAD_LOAD);
      change(id);
      await eventually(() => !existsSync(site.path("cache/sessions", id)));
      t.equal(await sendOnce(minion, { cmd: "_file_envs" }), BAD_LOAD, id);
    }
  });

  await t.test("protocol 2 stays refused for such an id after a crash", async (t) => {
    await site.restartBrine({ signal: "SIGKILL" });
    // Writing its key again would empty the file for a moment, which the master may take for another key.
    const downgraded = await site.createSimulated("db1", { protocol: 2, accept: false });
    await t.rejects(downgraded.session.signIn(), /bad load/);
  });
});
