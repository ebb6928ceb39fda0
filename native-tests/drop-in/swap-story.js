import { createHash } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { eventually, isAlive } from "../support/index.js";
import { createEstate, jobsFor, MINIONS, startMinions, undoJobs } from "./estate.js";
import { runJobs } from "./local-client.js";

const IDS = Object.keys(MINIONS).sort();
/** The minion builds the other results from sets, so their order varies under any master. */
const ORDER_MATTERS = ["pillar.items", "pillar.items, unmasked", "a synced module", "cp.list_master"];
const VARYING = new Set(["_stamp", "ts", "jid", "start_time", "duration", "tok", "nonce"]);

/** Each entry below a folder: its mode and digest, or where it points. */
function describeTree(folder) {
  const describe = (path) => {
    const stats = lstatSync(path);
    if (stats.isSymbolicLink()) return `link to ${readlinkSync(path)}`;
    if (stats.isDirectory()) return "folder";
    // Brine keeps pushed files from other users, which Salt does not.
    const mode = path.includes("/cache/minions/") ? "" : stats.mode.toString(8);
    return `${mode} ${createHash("sha256").update(readFileSync(path)).digest("hex")}`;
  };
  const names = existsSync(folder) ? readdirSync(folder, { recursive: true }).sort() : [];
  return Object.fromEntries(names.map((name) => [name, describe(join(folder, name))]));
}

/** A job's events by tag, without what differs from run to run. */
function eventsOf(bus, jid) {
  const steady = (key, value) => (VARYING.has(key) ? undefined : key === "minions" ? value.toSorted() : value);
  const events = bus.matching(({ tag }) => tag.startsWith(`salt/job/${jid}/`));
  return Object.fromEntries(
    events.map(({ tag, data }) => [tag.replace(jid, "JID"), JSON.parse(JSON.stringify(data, steady))]),
  );
}

/** Runs all of the estate's jobs under the master that is up, and records all that came of them. */
async function exercise(site, release) {
  undoJobs(site);
  const bus = await site.listen();
  const results = await runJobs(site, release, jobsFor(site));
  const { jid, expected } = Object.values(results).at(-1);
  for (const id of expected) await bus.waitFor(`salt/job/${jid}/ret/${id}`);
  const folders = IDS.flatMap((id) => [`minions/${id}/out`, `cache/minions/${id}/files`]);
  const trees = Object.fromEntries(folders.map((folder) => [folder, describeTree(site.path(folder))]));
  bus.close();
  return { results, bus, trees, zipped: readFileSync(site.path("minions/web1/zipped.bin")) };
}

async function waitForMinions(site, release) {
  const ping = () => runJobs(site, release, { ping: ["*", "test.ping"] }, { seconds: 5 });
  const allAnswer = async () => Object.keys((await ping()).ping.returns).length === IDS.length;
  await eventually(allAnswer, { what: "the minions to answer the new master", timeoutMs: 180_000 });
}

/** What the last master stored must be there before any minion has had cause to send it again. */
async function checkInheritance(t, site, release, earlier) {
  const { byGrain, byPillar, mine } = await runJobs(site, release, {
    byGrain: ["role:db", "test.ping", [], "grain"],
    byPillar: ["site:tier:1", "test.ping", [], "pillar"],
    mine: ["web1", "mine.get", ["*", "grains.get,secret"]],
  });
  t.same(byGrain.expected, ["db1"], "grains");
  t.same(byPillar.expected, ["web1"], "pillar");
  t.same(mine.returns.web1.return, { "grains.get": { db1: "db", web1: "web" }, secret: { db1: "for web" } }, "mine");
  const lookup = ["jobs.lookup_jid", earlier.results["an allowed peer call"].jid, "--out=json"];
  t.same((await site.runStock(release, "salt-run", lookup)).json, { web1: { db1: "hello" } }, "jobs, for salt-run");
  t.same((await site.run("brine-run", lookup)).json, { web1: { db1: "hello" } }, "jobs, for brine-run");
}

/** Stock, Brine, then stock again on the same folders, under the same running minions. */
export async function swapStory(t, release) {
  const site = await createEstate(t);
  await site.startStock(release);
  const minions = await startMinions(site);
  const stock = await exercise(site, release);
  const keysOf = () => ["pki", ...IDS.map((id) => `minions/${id}/pki`)].map((path) => describeTree(site.path(path)));
  const keys = keysOf();

  await t.test("the jobs do their work under the stock master", async (t) => {
    for (const [name, { expected, returns }] of Object.entries(stock.results)) {
      t.same(Object.keys(returns).sort(), expected, name);
    }
    t.equal(readFileSync(site.path("minions/db1/out/motd"), "utf8"), "DB! 1.0 [443, 80]\n");
    t.match(stock.trees["minions/web1/out"], {
      "tree/vacant": "folder",
      "tree/link": /^link/,
      "tree/run.sh": /^100755/,
    });
    t.match(stock.trees["cache/minions/db1/files"], { "pushed/blob.bin": String });
  });

  await site.master.stop();
  await site.startBrine({ salt: release });
  await waitForMinions(site, release);
  await t.test("Brine takes over what the stock master stored", (t) => checkInheritance(t, site, release, stock));
  const brine = await exercise(site, release);

  await t.test("each job expects the same minions and gives the same results", async (t) => {
    for (const [name, { expected, returns, exact }] of Object.entries(stock.results)) {
      const found = brine.results[name];
      t.strictSame({ expected: found.expected, returns: found.returns }, { expected, returns }, name);
      if (ORDER_MATTERS.includes(name)) t.strictSame(found.exact, exact, `${name}: types and order`);
    }
  });

  await t.test("the same files reach the minions and the master", async (t) => {
    t.strictSame(brine.trees, stock.trees);
    t.ok(brine.zipped.equals(readFileSync(site.path("files/common/tree/blob.bin"))));
  });

  await t.test("each job fires the same events", async (t) => {
    for (const [name, { jid }] of Object.entries(stock.results)) {
      const wanted = eventsOf(stock.bus, jid);
      const found = eventsOf(brine.bus, brine.results[name].jid);
      if (!wanted["salt/job/JID/publish"]) delete found["salt/job/JID/publish"]; // New in 3007.
      t.strictSame(found, wanted, name);
    }
    const sent = ({ bus }) => bus.matching("estate/deployed").map(({ data }) => [data.id, data.data.version]);
    t.strictSame(sent(brine), [["web1", 1.5]]);
    t.strictSame(sent(brine), sent(stock));
  });

  await site.master.stop();
  await site.startStock(release);
  await waitForMinions(site, release);
  await t.test("the stock master takes over what Brine stored", (t) => checkInheritance(t, site, release, brine));

  await t.test("no minion and no key was touched", async (t) => {
    for (const minion of minions) t.ok(minion.exit === undefined && isAlive(minion.pid), minion.id);
    t.strictSame(keysOf(), keys);
  });
}
