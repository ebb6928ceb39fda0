import { readFileSync } from "node:fs";
import { pino } from "pino";
import t from "tap";
import { KeyDisk } from "../../dist/cluster/replication/key-disk.js";
import { KeyHistory } from "../../dist/cluster/replication/key-history.js";
import { MinionKeys } from "../../dist/keys/minion-keys.js";
import { systemClock } from "../../dist/util/clock.js";
import { createSite } from "../support/index.js";

async function createFolders(t) {
  const site = await createSite(t);
  const warnings = [];
  const log = pino({}, { write: (line) => warnings.push(JSON.parse(line).msg) });
  const keys = new MinionKeys({ pki_dir: site.pkiDir, cachedir: site.cacheDir }, log);
  keys.folders.create();
  keys.start(600);
  site.onClose(() => keys.stop());
  const keyDisk = new KeyDisk(keys);
  const restart = () => {
    const history = new KeyHistory({ keys, keyDisk, log, clock: systemClock });
    history.open();
    return history;
  };
  return { site, keyDisk, restart, warnings };
}

t.test("of more removals than it keeps, the newest outlast a restart and a join", async (t) => {
  const { restart } = await createFolders(t);
  for (const _run of ["first", "second"]) {
    const history = restart();
    for (let n = 0; n < 10_500; n++) history.note(`m${n}`, "key", undefined);
    await history.save();
  }
  const history = restart();
  t.strictSame([history.wasRevoked("m0", "key"), history.wasRevoked("m500", "key")], [false, true]);
});

t.test("a key that the cluster replaces, and denies, is no removal of this member's", async (t) => {
  const { site, keyDisk, restart } = await createFolders(t);
  const [history, closed] = [restart(), new AbortController()];
  void history.run(closed.signal);
  site.onClose(() => closed.abort());
  const own = { key: { state: "accepted", pem: "own" } };
  keyDisk.write("m1", {}, own);
  history.release("m1");
  keyDisk.write("m1", own, { key: { state: "accepted", pem: "theirs" }, denied: "own" });
  t.notOk(history.wasRevoked("m1", "own"));
});

t.test("a damaged history is named in the log", async (t) => {
  const { site, restart, warnings } = await createFolders(t);
  await restart().save();
  const name = "pki/brine/cluster-key-history";
  site.write(name, readFileSync(site.path(name), "utf8").slice(0, 20));
  restart();
  t.match(warnings.at(-1), /history of this member's keys is damaged/);
});
