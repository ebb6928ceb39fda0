import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { createSite, isAlive, withoutSalt } from "../support/index.js";
import { failedStart } from "./helpers.js";

t.test("a Salt master is told apart from the orphans of a dead one", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { worker_threads: 1 });
  const stock = await site.startStock("3006");
  const elsewhere = await createSite(t, { ret_port: site.ports.request });
  const startBoth = () => Promise.all([failedStart(site), failedStart(elsewhere)]);
  const rootKey = () => readFileSync(join(site.cacheDir, ".root_key"), "utf8");
  const keyBefore = rootKey();

  const [sameFolders, samePort] = await startBoth();
  t.match(sameFolders, { code: "SOCK_DIR_IN_USE", msg: `a running Salt master (pid ${stock.pid},` });
  t.match(sameFolders.msg, `port ${site.ports.request} (ret_port)`);
  t.match(samePort, { code: "PORT_HELD_BY_MASTER", msg: `a running Salt master (pid ${stock.pid},` });
  t.equal(rootKey(), keyBefore, "the running master's files are untouched");
  t.equal(Number(readFileSync(site.path("var/run/salt-master.pid"))), stock.pid);

  const children = stock.descendants(/salt-master/);
  stock.signal("SIGKILL");
  await stock.exited;
  const [orphanedFolders, orphanedPort] = await startBoth();
  t.match(orphanedFolders, { code: "SOCK_DIR_IN_USE", msg: "an orphan of a Salt master that died" });
  t.match(orphanedPort, { code: "PORT_HELD_BY_ORPHAN", msg: "an orphan of a Salt master that died" });
  const named = /kill -KILL ([\d ]+)/.exec(orphanedPort.remedy)[1].split(" ").map(Number);
  t.same(new Set(named), new Set(children), "the remedy lists them all, and Brine has ended none");

  t.ok(children.every(isAlive));
  for (const pid of named) process.kill(pid, "SIGKILL");
  await t.resolves(site.startBrine(), "the remedy works");
});
