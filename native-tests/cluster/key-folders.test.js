import { cpSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import t from "tap";
import { unready } from "../keys/helpers.js";
import { eventually, sharedKeyPair } from "../support/index.js";
import { hasKey, smallCluster, withoutNats } from "./helpers.js";

t.test("a member whose key folders go takes no key with it", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2, { loop_interval: 1 });
  const [first, second] = cluster.members;
  const { publicKey } = await sharedKeyPair();
  const ids = new Set(["doomed", "old"]);
  for (const id of ids) first.acceptKey(id, publicKey);
  await first.startBrine();
  await second.startBrine();
  const acceptOnFirst = async (id) => {
    ids.add(id);
    first.write(`pki/minions_pre/${id}`, publicKey);
    t.equal((await first.run("brine-key", ["-y", "-a", id])).code, 0);
  };
  const allHaveEveryKey = async (t) => {
    await eventually(() => [...ids].every((id) => hasKey(second, id)), { what: "every key on the second member" });
    await second.master.ready();
    // Whatever the member had to send has arrived once a change of its own has.
    second.write("pki/minions_pre/last", publicKey);
    await eventually(async () => (await second.run("brine-key", ["-y", "-d", "last"])).code === 0);
    for (const site of cluster.members) t.same(readdirSync(site.path("pki/minions")), [...ids].sort(), site.name);
  };

  await t.test("pki_dir is moved away, and put back", async (t) => {
    renameSync(second.pkiDir, second.path("away"));
    await unready(second, second.pkiDir);
    await acceptOnFirst("meanwhile");
    t.equal((await first.health("/readyz")).status, 200);
    renameSync(second.path("away"), second.pkiDir);
    await allHaveEveryKey(t);
  });

  await t.test("it is moved to another disk, and put back while the member is stopped", async (t) => {
    cpSync(second.pkiDir, second.path("away"), { recursive: true });
    rmSync(second.pkiDir, { recursive: true });
    await unready(second, second.pkiDir);
    await second.master.stop();
    renameSync(second.path("away"), second.pkiDir);
    await second.startBrine();
    await allHaveEveryKey(t);
  });

  await t.test("the member starts on an empty mount point, and gets an older copy", async (t) => {
    cpSync(second.path("pki/minions"), second.path("backup"), { recursive: true });
    await acceptOnFirst("newer");
    await first.run("brine-key", ["-y", "-d", "doomed"]);
    ids.delete("doomed");
    await second.master.stop();
    rmSync(second.path("pki/minions"), { recursive: true });
    mkdirSync(second.path("pki/minions"));
    await second.startBrine({ wait: false });
    await unready(second, second.path("pki/minions"));
    cpSync(second.path("backup"), second.path("copy"), { recursive: true });
    renameSync(second.path("copy"), second.path("pki/minions"));
    await allHaveEveryKey(t);
  });

  await t.test("an older copy takes the folder's place under the running member", async (t) => {
    renameSync(second.path("pki/minions"), second.path("away"));
    renameSync(second.path("backup"), second.path("pki/minions"));
    await allHaveEveryKey(t);
    t.match(await second.master.waitForLog(/wrote back accepted keys/), { ids: ["newer"] });
  });

  await t.test("the folder of pending keys is removed under the running member", async (t) => {
    first.write("pki/minions_pre/flood", publicKey);
    await eventually(() => hasKey(second, "flood", "minions_pre"));
    renameSync(second.path("pki/minions_pre"), second.path("flood"));
    await acceptOnFirst("during");
    await allHaveEveryKey(t);
  });

  await t.test("a deletion on a stopped member counts, although its folder of pending keys is new", async (t) => {
    await second.master.stop();
    await second.run("brine-key", ["-y", "-d", "old"]);
    ids.delete("old");
    rmSync(second.path("pki/minions_pre"), { recursive: true });
    await second.startBrine();
    await eventually(() => !hasKey(first, "old"));
    await allHaveEveryKey(t);
  });

  await t.test("deleting every key on one member deletes it on all", async (t) => {
    for (const id of ids) rmSync(second.path("pki/minions", id));
    await eventually(() => readdirSync(first.path("pki/minions")).length === 0);
    t.equal((await second.health("/readyz")).status, 200);
  });
});
