import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import t from "tap";
import { createSite, eventually, eventuallyPasses, RELEASES, withoutSalt } from "../support/index.js";

const EXACT_MODULE = `
def values():
    return {"z": 1.0, 10: 2**63, 2: b"\\xff\\x00", "a": -(2**63)}
`;
const exactBytes = (bytesHeader) =>
  Buffer.from(`84a17acb3ff00000000000000acf800000000000000002${bytesHeader}ff00a161d38000000000000000`, "hex");

const idOf = (release) => `m${release.replace(".", "-")}`;
const IDS = RELEASES.map(idOf);
const ALL_TRUE = Object.fromEntries(IDS.map((id) => [id, true]));
const JSON_OUT = ["--out=json", "--static", "-t", "60"];

t.test("real minions of all four releases", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, {
    minimum_auth_version: 2,
    master_sign_pubkey: true,
    require_minion_sign_messages: true,
    drop_messages_signature_fail: true,
  });
  site.write("modules/exact.py", EXACT_MODULE);
  site.write("pillar/top.sls", "base:\n  '*': [one]\n");
  site.write("pillar/one.sls", "answer: 42\n");
  await site.startBrine();
  const bus = await site.listen();
  const minions = await Promise.all(
    RELEASES.map((release) => {
      const id = idOf(release);
      site.write(`minions/${id}/pki/master_sign.pub`, readFileSync(site.path("pki/master_sign.pub")));
      const config = {
        module_dirs: [site.path("modules")],
        verify_master_pubkey_sign: true,
        always_verify_signature: true,
        sign_pub_messages: true,
        minion_sign_messages: true,
      };
      return site.startMinion(id, { release, accept: false, config });
    }),
  );
  const brine = async (...args) => (await site.run("brine", [...JSON_OUT, ...args])).json;
  const keys = async () => (await site.run("brine-key", ["-L", "--out=json"])).json;

  await t.test("go from pending to accepted", async (t) => {
    await eventually(() => readdirSync(site.path("pki/minions_pre")).length === IDS.length, { timeoutMs: 180_000 });
    t.same((await keys()).minions_pre, IDS);
    t.equal((await site.run("brine", ["*", "test.ping"])).code, 2, "a pending minion is no target");
    t.equal((await site.run("brine-key", ["-A", "-y"])).code, 0);
    await Promise.all(minions.map((minion) => minion.ready()));
    await eventually(async () => (await site.metric("brine_subscribers")) === IDS.length);
    t.same(await keys(), { minions: IDS, minions_pre: [], minions_rejected: [], minions_denied: [] });
    for (const id of IDS) await bus.waitFor(`salt/minion/${id}/start`);
  });

  await t.test("answer brine and stock salt, with signed jobs and signed returns", async (t) => {
    t.same(await brine("*", "test.ping"), ALL_TRUE);
    t.same((await site.runStock("3008", "salt", [...JSON_OUT, "*", "test.ping"])).json, ALL_TRUE);
    t.same(await brine("-L", IDS.slice(0, 2).join(), "test.ping"), { [IDS[0]]: true, [IDS[1]]: true });
  });

  await t.test("answer again after an AES rotation", async (t) => {
    const signIns = await site.metric("brine_sign_ins_total", { result: "accept" });
    site.write("cache/.dfn", "", { mode: 0o400 });
    t.match((await bus.waitFor("key")).data, { rotate_aes_key: true });
    t.same(await brine("*", "test.ping"), ALL_TRUE);
    t.ok((await site.metric("brine_sign_ins_total", { result: "accept" })) >= signIns + IDS.length);
  });

  await t.test("three parallel jobs on one 3006 minion each get their own replies", async (t) => {
    const tgt = idOf("3006.30");
    const jobs = await Promise.all(
      [1, 2, 3].map((mine) => site.publish({ tgt, fun: "pillar.items", arg: [{ __kwarg__: true, pillar: { mine } }] })),
    );
    for (const [index, { jid }] of jobs.entries()) {
      const { data } = await bus.waitFor(`salt/job/${jid}/ret/${tgt}`);
      t.same(data.return, { answer: 42, mine: index + 1 });
    }
    t.notMatch(minions[0].output, /nonce/i);
  });

  await t.test("Python's values reach the event bus and the job cache unchanged", async (t) => {
    const { jid } = await site.publish({ fun: "exact.values" });
    const hash = createHash("sha256").update(jid).digest("hex");
    for (const id of IDS) {
      const event = await bus.waitFor(`salt/job/${jid}/ret/${id}`);
      t.ok(event.raw.includes(exactBytes("c402")), `${id}: on the bus`);
      const stored = readFileSync(site.path("cache/jobs", hash.slice(0, 2), hash.slice(2), id, "return.p"));
      t.ok(stored.includes(exactBytes("a2")), `${id}: in the cache`);
    }
  });

  await t.test("a rejected, denied or deleted minion gets nothing", async (t) => {
    const [rejected, deleted, denied, kept] = IDS;
    const rotations = bus.matching("key").length;
    site.acceptKey(denied, minions[3].publicKey);
    await site.run("brine-key", ["-r", rejected, "--include-accepted", "-y"]);
    await site.run("brine-key", ["-d", deleted, "-y"]);
    const marker = (id) => site.path(`ran-${id}`);
    const arg = [`touch ${marker("{{ grains.id }}")}`, { __kwarg__: true, template: "jinja" }];
    const { jid } = await site.publish({ fun: "cmd.run", arg });
    await bus.waitFor(`salt/job/${jid}/ret/${kept}`);
    t.ok(bus.matching("key").length > rotations, "the AES key was rotated");
    // Each of the others reacts to the job that it cannot read by asking to sign in, and is turned away.
    for (const [id, act] of [
      [rejected, "reject"],
      [denied, "denied"],
    ]) {
      await bus.waitFor(({ tag, data }) => tag === "salt/auth" && data.id === id && data.act === act);
    }
    await eventuallyPasses(() => readFileSync(site.path("pki/minions_pre", deleted)));
    t.same(
      IDS.filter((id) => existsSync(marker(id))),
      [kept],
    );
  });
});
