import { createPublicKey, verify } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  brineProgram,
  createSite,
  eventually,
  NEWEST,
  newKeyPair,
  run,
  tempDir,
  withoutSalt,
} from "../support/index.js";

const [first, second] = await Promise.all([newKeyPair(), newKeyPair()]);
const KEYS = {
  "minions/web1": first,
  "minions/Web2": first,
  "minions_denied/web1": second,
  "minions_pre/db1": first,
  "minions_pre/db2": second,
  "minions_pre/db3": second,
  "minions_rejected/old": second,
};

async function siteWithKeys(t) {
  const site = await createSite(t);
  for (const [path, { publicKey }] of Object.entries(KEYS)) site.write(`pki/${path}`, publicKey);
  site.write("pki/master.pem", first.privateKey);
  site.write("pki/master.pub", first.publicKey);
  site.write("cache/jobs/.keep", "");
  site.write("run/.keep", "");
  return site;
}

function stateOf(site) {
  const paths = readdirSync(site.pkiDir, { recursive: true }).filter((path) => /^minions\w*\//.test(path));
  return {
    keys: paths.sort().map((path) => [path, readFileSync(join(site.pkiDir, path), "utf8").trim()]),
    asksForRotation: existsSync(join(site.cacheDir, ".dfn")),
  };
}

// Fingerprints are compared with 3006, whose salt-key gives the ones that minions show with key.finger.
const STEPS = [
  { args: ["-F"], release: "3006" },
  { args: [] },
  { args: ["-L", "--out=json"] },
  { args: ["-p", "db1,old"] },
  { args: ["-a", "nope", "--include-all", "--include-denied"] },
  { args: ["-a", "db1"], input: "\n" },
  { args: ["-d", "db2"], input: "\n" },
  { args: ["-y", "-a", "web1", "--include-denied"] },
  { args: ["-r", "Web*,db2", "--include-accepted"], input: "yes\n" },
  { args: ["-Ay", "--include-rejected"] },
  { args: ["-y", "-d", "db*"] },
  { args: ["-l", "nonsense"] },
];

t.test("brine-key prints and does what salt-key does", { skip: withoutSalt }, async (t) => {
  const [stock, ours] = [await siteWithKeys(t), await siteWithKeys(t)];
  for (const { args, input, release = NEWEST } of STEPS) {
    const expected = await stock.runStock(release, "salt-key", args, { input });
    const { stdout, code, stderr } = await ours.run("brine-key", args, { input });
    const wanted = { stdout: expected.stdout, code: expected.code, ...stateOf(stock) };
    t.strictSame({ stdout, code, ...stateOf(ours) }, wanted, args.join(" ") || "no arguments", { stderr });
  }
});

t.test("brine-key changes nothing that it was not clearly told to", async (t) => {
  const site = await siteWithKeys(t);
  site.write("pki/minions_pre/junk", "not a key");
  const before = stateOf(site);
  t.match(await site.run("brine-key", ["-A"]), { stderr: /no answer came/ });
  t.match(await site.run("brine-key", ["-y", "-d", "db1", "db2"]), { code: 64, stderr: /quote a glob/ });
  t.match(await site.run("brine-key", ["-y", "-a", "junk"]), { code: 1, stderr: /not a usable public key/ });
  t.strictSame(stateOf(site), before);
});

t.test("a deleted minion loses its cached data, and the bus hears of it", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  await site.startCrowd(2);
  const bus = await site.listen();
  await site.run("brine-key", ["-y", "-d", "m1"]);
  t.match((await bus.waitFor("salt/key")).data, { result: true, act: "delete", id: "m1" });
  t.strictSame(readdirSync(join(site.cacheDir, "grains")), ["m2.p"]);
});

t.test("an accept and a reject fire the installed Salt's events", { skip: withoutSalt }, async (t) => {
  const site = await siteWithKeys(t);
  await site.startBrine();
  const bus = await site.listen();
  const eventOf = async (change) => {
    site.write("pki/minions_pre/new", first.publicKey);
    const count = bus.matching("salt/key").length;
    await change();
    const { _stamp, user: _forTheAuditLog, ...data } = (await eventually(() => bus.matching("salt/key")[count])).data;
    for (const folder of ["minions", "minions_rejected"]) rmSync(site.path("pki", folder, "new"), { force: true });
    return data;
  };
  for (const flag of ["-a", "-r"]) {
    const args = ["-y", flag, "new"];
    const expected = await eventOf(() => site.runStock(NEWEST, "salt-key", args));
    t.strictSame(await eventOf(() => site.run("brine-key", args, { salt: NEWEST })), expected);
  }
  const older = await eventOf(() => site.run("brine-key", ["-y", "-a", "new"], { salt: "3006" }));
  t.strictSame(older, { result: true, act: "accept", id: "new" });
});

t.test("ids that look alike are told apart, and can be named as they are shown", async (t) => {
  const site = await siteWithKeys(t);
  const ids = ["web\u200b1", "w\u0435b1", "web1 ", "büro"];
  for (const id of ids) site.write(`pki/minions_pre/${id}`, second.publicKey);
  const { stdout } = await site.run("brine-key", ["-l", "pre"]);
  for (const shown of ["web<U+200B>1", "w<U+0435>b1", "web1<U+0020>", "büro"])
    t.ok(stdout.includes(`\n${shown}\n`), shown);
  t.ok((await site.run("brine-key", ["-l", "pre", "--out=json"])).json.minions_pre.includes(ids[0]));
  t.match((await site.run("brine-key", ["-a", "d\u200bb1"])).stdout, "'d<U+200B>b1' does not match");
  t.match(
    (await site.run("brine-key", ["-d", "web<U+200B>1"], { input: "y\n" })).stdout,
    /Keys:\nweb<U\+200B>1\n.*minion web<U\+200B>1 deleted/s,
  );
  t.same(
    [ids[0], "../minions/web1"].map((id) => existsSync(site.path("pki/minions_pre", id))),
    [false, true],
  );
});

t.test("--gen-keys needs no config and never replaces a key", async (t) => {
  const dir = tempDir(t);
  const [node, script] = brineProgram("brine-key");
  const generate = () =>
    run(node, [script, "-c", join(dir, "none"), "--gen-keys=web9", "--gen-keys-dir", join(dir, "new")]);
  const made = await generate();
  t.match(made, { code: 0, stdout: /^return:\n {4}([0-9a-f]{2}:){31}[0-9a-f]{2}\n$/ });
  const pem = readFileSync(join(dir, "new/web9.pem"), "utf8");
  t.equal(statSync(join(dir, "new/web9.pem")).mode & 0o777, 0o400);
  t.ok(createPublicKey(pem).equals(createPublicKey(readFileSync(join(dir, "new/web9.pub")))));
  t.match(await generate(), { stdout: made.stdout, stderr: /left as it is/ });
});

t.test("--gen-keys follows the config's keysize, unless --keysize is given", async (t) => {
  const site = await createSite(t, { keysize: 2304 });
  const bitsOf = async (name, ...args) => {
    await site.run("brine-key", [`--gen-keys=${name}`, "--gen-keys-dir", site.path("made"), ...args]);
    return createPublicKey(readFileSync(site.path("made", `${name}.pub`))).asymmetricKeyDetails.modulusLength;
  };
  t.same([await bitsOf("web1"), await bitsOf("web2", "--keysize=2048")], [2304, 2048]);
});

t.test("--gen-signature signs the master's public key", async (t) => {
  const site = await siteWithKeys(t);
  t.match(await site.run("brine-key", ["--gen-signature"]), { code: 1, stderr: /--auto-create/ });
  t.match(await site.run("brine-key", ["--gen-signature", "--auto-create"]), { code: 0 });
  const read = (name) => readFileSync(join(site.pkiDir, name), "utf8");
  const signature = Buffer.from(read("master_pubkey_signature"), "base64");
  t.ok(verify("sha1", Buffer.from(first.publicKey.trim()), read("master_sign.pub"), signature));
});
