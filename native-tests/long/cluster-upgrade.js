// node native-tests/long/cluster-upgrade.js [built checkout of Brine 0.1]
// Upgrades a running cluster of Brine 0.1 as docs/cluster-delivery.md says. Without a checkout, it builds one from git.
import { join } from "node:path";
import { jetstreamManager } from "@nats-io/jetstream";
import t from "tap";
import { enrol, hasKey, keylessClient, notReady, smallCluster, startAll } from "../cluster/helpers.js";
import { npm } from "../package/npm-install.js";
import { eventually, PROJECT_DIR, runOrThrow, tempDir } from "../support/index.js";

const RELEASE = "b528933";

async function buildRelease(t) {
  const folder = tempDir(t);
  await runOrThrow("git", ["archive", "-o", join(folder, "source.tar"), RELEASE], { cwd: PROJECT_DIR });
  await runOrThrow("tar", ["-xf", "source.tar"], { cwd: folder });
  await npm(["ci"], folder);
  return folder;
}

t.test("a cluster of Brine 0.1 is upgraded", async (t) => {
  const checkout = process.argv[2] ?? (await buildRelease(t));
  const script = join(checkout, "dist/bin/brine-master.js");
  const oldKey = (site, ...args) =>
    runOrThrow(process.execPath, [join(checkout, "dist/bin/brine-key.js"), "-c", site.configDir, "-y", ...args]);
  const cluster = await smallCluster(t, 2);
  const [first, second] = await startAll(cluster, { script });
  const { streams } = await jetstreamManager(await keylessClient(cluster));
  const marks = () =>
    Promise.all(
      ["state", "journal", "feed"].map(async (kind) => (await streams.info(`brine-${kind}`)).config.description),
    );
  const marksBefore = await marks();

  const minions = {};
  for (const id of ["deleted", "web1", "pending"]) {
    minions[id] = await second.createSimulated(id, { accept: false, grains: { rack: 7 } });
    await minions[id].session.signIn();
    if (id !== "pending") await oldKey(second, "-a", id);
  }
  await oldKey(second, "-d", "deleted");
  const { web1 } = minions;
  await web1.start();
  await web1.ask({ cmd: "_mine", data: { "net.ip": "10.0.0.1" } });
  const runs = async (site) => {
    const { jid } = await site.publish({ tgt: "web1" });
    await eventually(() => web1.returned.includes(jid), { what: `the return of ${jid}` });
    return jid;
  };
  const jids = [await runs(first)];

  await t.test("a new member waits while an old one serves", async () => {
    await first.restartBrine({ script: undefined, wait: false });
    await notReady(first, /waiting for master2, which runs Brine 0\.1, to stop/);
    jids.push(await runs(second));
  });

  await t.test("once the last old member has stopped, jobs run again and none is repeated", async (t) => {
    await second.master.stop();
    await first.master.ready();
    await second.startBrine();
    await cluster.settled({ subscribers: 1 });
    jids.push(await runs(first));
    t.strictSame(
      web1.jobs.map(({ jid }) => jid),
      jids,
    );
    t.strictSame(web1.errors, [], "its serials went on rising");
    t.strictSame(await marks(), marksBefore, "the streams are the same ones");
  });

  await t.test("a member with empty disks finds everything in the streams", async (t) => {
    const third = await cluster.addMember();
    await third.startBrine();
    t.strictSame(
      [hasKey(third, "web1"), hasKey(third, "deleted"), hasKey(third, "pending", "minions_pre")],
      [true, false, true],
    );
    for (const site of cluster.members) {
      for (const jid of jids) {
        t.strictSame((await site.run("brine-run", ["jobs.lookup_jid", jid, "--out=json"])).json, { web1: true });
      }
    }
    t.strictSame((await third.run("brine", ["-G", "rack:7", "--preview-target", "--out=json"])).json, ["web1"]);
    const reader = await enrol(third, "web2");
    t.strictSame(await reader.ask({ cmd: "_mine_get", tgt: "web1", fun: "net.ip" }), { web1: "10.0.0.1" });
  });

  await t.test("a job can wait for a minion", async (t) => {
    await first.run("brine-key", ["-y", "-a", "pending"]);
    t.has(await first.run("brine", ["--async", "--deliver-within", "1h", "pending", "test.version"]), { code: 0 });
    await minions.pending.start();
    await eventually(() => minions.pending.jobs.some(({ fun }) => fun === "test.version"));
  });
});
