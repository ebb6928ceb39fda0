import { execFileSync } from "node:child_process";
import { createPublicKey } from "node:crypto";
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import t from "tap";
import { brineProgram, createSite, eventually, newKeyPair, PROJECT_DIR, run, withoutSalt } from "../support/index.js";

const withoutRoot = process.getuid() !== 0 && "needs root";

/** The command lines under a heading of docs/keys.md. */
function documented(heading) {
  const [section] = readFileSync(join(PROJECT_DIR, "docs/keys.md"), "utf8")
    .split(`\n## ${heading}\n`)[1]
    .split("\n## ");
  return [...section.matchAll(/```sh\n(.*?)```/gs)].flatMap(([, block]) => block.trim().split(/\n */));
}

t.test("the documented rotations, with real Salt before and after", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { worker_threads: 1, worker_pools_enabled: false });
  await site.startStock("3008");
  const minions = { web1: "3008", web2: "3006" };
  await Promise.all(Object.entries(minions).map(([id, release]) => site.startMinion(id, { release })));
  const pkiOf = (id) => site.path("minions", id, "pki");
  const masterPub = () => readFileSync(join(site.pkiDir, "master.pub"), "utf8").trim();

  const commands = ["brine", "brine-key"].map((name) => {
    const [node, script] = brineProgram(name);
    return `${name}() { ${node} ${script} -c ${site.configDir} ${name === "brine" ? "-t 60" : ""} "$@"; }`;
  });
  const shell = async (line) => {
    const here = line.replaceAll("/root/", `${site.dir}/`).replace("/var/cache/salt/master", site.cacheDir);
    const { code, stdout, stderr } = await run("bash", ["-c", `${commands.join("\n")}\n${here}`], {
      timeoutMs: 120_000,
    });
    t.equal(code, 0, line, { stdout, stderr });
    if (line.includes("test.ping")) t.equal(stdout.match(/True/g)?.length, 2);
  };
  const follow = async (heading, start) => {
    for (const line of documented(heading)) {
      if (line.startsWith("systemctl restart")) {
        await site.master.stop();
        await start();
      } else if (line.includes("/etc/salt/pki/minion")) {
        // These minions share a host, so each has a folder of its own.
        for (const id of Object.keys(minions))
          await shell(line.replace("'*'", id).replace("/etc/salt/pki/minion", pkiOf(id)));
      } else await shell(line);
    }
  };

  const first = masterPub();
  await follow("The master key", () => site.startBrine({ salt: "3008" }));
  const second = masterPub();
  t.not(second, first, "rotated under Salt, and served by Brine");

  const bus = await site.listen();
  await follow("The AES key");
  t.ok(bus.matching("key").some(({ data }) => data.rotate_aes_key));

  await follow("The master key", async () => {
    await site.startStock("3008");
    // Salt sends a job whether or not the minions are back.
    await eventually(async () => (await site.run("brine", ["*", "test.ping", "-t", "5"])).code === 0, {
      timeoutMs: 180_000,
    });
  });
  t.not(masterPub(), second, "rotated under Brine, and served by Salt");
  t.equal(masterPub(), readFileSync(join(pkiOf("web1"), "minion_master.pub"), "utf8").trim());
});

t.test("the documented rotation of a minion's key", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  (await site.startSimulated("web1")).stop();
  const [remove, ...accept] = documented("A minion's key").map((line) => line.split(" "));
  const follow = async ([command, ...args]) => t.has(await site.run(command, args), { code: 0 });
  await follow(remove);
  const started = site.startSimulated("web1", { accept: false, keys: await newKeyPair(), acceptanceWaitMs: 100 });
  await eventually(() => existsSync(join(site.pkiDir, "minions_pre/web1")));
  for (const line of accept) await follow(line);
  await t.resolves(started);
});

/** A pki_dir as Salt 3008 leaves it. */
async function withNamedKey(t, name, options) {
  const site = await createSite(t, options);
  const pki = (file) => join(site.pkiDir, file);
  await site.run("brine-key", ["--gen-keys", name, "--gen-keys-dir", site.pkiDir]);
  return { site, pki, named: pki(`${name}.pem`) };
}

t.test("removing master.pem does not bring back the old key, and a new one replaces it for Salt too", async (t) => {
  const { site, pki, named } = await withNamedKey(t, `${hostname().split(".")[0]}.example.com`);
  await site.run("brine-key", ["--gen-keys", "web3", "--gen-keys-dir", site.pkiDir]);
  const old = readFileSync(named, "utf8");
  const refusal = await site.run("brine-master");
  t.equal(refusal.code, 1);
  t.match(refusal.stderr, /MASTER_KEY_MISSING/);
  t.match(refusal.stderr, `ln -s ${named}`);

  t.has(await site.run("brine-key", ["--gen-keys", "master", "--gen-keys-dir", site.pkiDir]), { code: 0 });
  t.notOk(existsSync(named));
  t.ok(existsSync(pki("web3.pem")), "a minion's key stays");
  const [folder] = readdirSync(site.pkiDir).filter((name) => name.startsWith("replaced-"));
  t.equal(readFileSync(named.replace(site.pkiDir, pki(folder)), "utf8"), old);
  t.equal(statSync(pki(folder)).mode & 0o777, 0o700);

  const before = readFileSync(pki("master.pem"), "utf8");
  t.not((await site.run("brine-key", ["--install-master-key", pki("web3.pub")])).code, 0);
  t.equal(readFileSync(pki("master.pem"), "utf8"), before, "a file that is no private key changes nothing");
});

t.test("a master.pem from another tool displaces Salt's copy once a minion trusts it", async (t) => {
  const { site, pki, named } = await withNamedKey(t, "salt1", { id: "salt1_master" });
  symlinkSync(named, pki("master.pem"));
  await site.run("brine-key", ["--gen-keys", "new", "--gen-keys-dir", site.dir]);
  rmSync(pki("master.pem"));
  copyFileSync(site.path("new.pem"), pki("master.pem"));
  await site.startBrine();
  t.ok(existsSync(named), "a swap that fails can still go back");
  await site.startSimulated("web1");
  await site.publish();
  await eventually(() => !existsSync(named) && !existsSync(pki("salt1.pub")));
});

t.test("a new master key has the size that the config asks for", async (t) => {
  const site = await createSite(t, { keysize: 2304 });
  await site.run("brine-key", ["--gen-keys", "next", "--gen-keys-dir", site.dir]);
  t.equal(createPublicKey(readFileSync(site.path("next.pub"))).asymmetricKeyDetails.modulusLength, 2304);
});

t.test("keys that root makes in pki_dir belong to the master's user", { skip: withoutRoot }, async (t) => {
  const uid = Number(execFileSync("id", ["-u", "nobody"]));
  const site = await createSite(t, { user: "nobody", key_pass: "open sesame" });
  t.has(await site.run("brine-key", ["--gen-keys", "master", "--gen-keys-dir", site.pkiDir]), { code: 0 });
  t.has(await site.run("brine-key", ["--gen-signature", "--auto-create"]), { code: 0 });
  for (const name of ["", "master.pem", "master.pub", "master_sign.pem"])
    t.equal(statSync(join(site.pkiDir, name)).uid, uid, name);
  t.match(
    readFileSync(join(site.pkiDir, "master.pem"), "utf8"),
    "ENCRYPTED",
    "Salt refuses a plain key under key_pass",
  );
});
