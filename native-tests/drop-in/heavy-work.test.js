import { createHash, randomBytes } from "node:crypto";
import { appendFileSync, linkSync, mkdirSync, readFileSync } from "node:fs";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { JobCacheReader } from "../../dist/jobs/cache-reader.js";
import { Fields } from "../../dist/wire/fields.js";
import { createSite, eventually } from "../support/index.js";

const MB = 1_000_000;
const peakMemoryBytes = (pid) => 1024 * /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1];

async function ping(site, minion) {
  const { jid } = await site.publish({ tgt: minion.id });
  await eventually(() => minion.returned.includes(jid), { what: "the ping", intervalMs: 100 });
}

/** Pings again and again until `work` is done. Resolves with its result and the number of pings answered before. */
async function whilePinging(site, minion, work) {
  let [done, pings] = [false, 0];
  const pinging = async () => {
    for (await ping(site, minion); !done; await ping(site, minion)) pings++;
  };
  const finish = () => {
    done = true;
  };
  const [result] = await Promise.all([work.finally(finish), pinging()]);
  return { result, pings };
}

async function download(minion, path) {
  const hash = createHash("sha256");
  const { hsum } = await minion.ask({ cmd: "_file_hash", path, saltenv: "base" });
  for (let loc = 0; ; ) {
    const reply = await minion.session.request({ cmd: "_serve_file", path, saltenv: "base", loc });
    const data = Fields.parse(reply).bytes("data");
    if (data.length === 0) return [hsum, hash.digest("hex")];
    hash.update(data);
    loc += data.length;
  }
}

t.test("five minions fetch 100 MB from roots of 50,000 files while a sixth is pinged", async (t) => {
  const site = await createSite(t);
  const seed = site.write("seed", "");
  for (let folder = 0; folder < 500; folder++) {
    mkdirSync(site.path(`files/formula${folder}`), { recursive: true });
    for (let file = 0; file < 100; file++) linkSync(seed, site.path(`files/formula${folder}/state${file}.sls`));
  }
  const hash = createHash("sha256");
  for (let piece = 0; piece < 100; piece++) {
    const bytes = randomBytes(MB);
    appendFileSync(site.path("files/large.bin"), bytes);
    hash.update(bytes);
  }
  const master = await site.startBrine();
  const [bystander, ...fetchers] = await site.startCrowd(6);
  const list = (minion) => minion.ask({ cmd: "_file_list", saltenv: "base" });
  for (const files of await Promise.all(fetchers.map(list))) t.equal(files.length, 50_001);

  const memoryBefore = peakMemoryBytes(master.pid);
  const downloads = Promise.all(fetchers.map((minion) => download(minion, "large.bin")));
  const { result, pings } = await whilePinging(site, bystander, downloads);
  t.same(result.flat(), Array(10).fill(hash.digest("hex")));
  t.ok(pings > 0, "pings are answered meanwhile");
  const grownMb = (peakMemoryBytes(master.pid) - memoryBefore) / MB;
  t.ok(grownMb < 100, `the master's peak memory grew by ${Math.round(grownMb)} MB, less than one copy of the file`);

  site.write("files/formula250/new.sls", "");
  t.ok((await list(bystander)).includes("formula250/new.sls"));
});

t.test("three returns of 25 MB arrive whole while a fourth minion is pinged", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const text = randomBytes(12.5 * MB).toString("hex");
  const functions = { "test.large": () => text };
  const ids = ["large1", "large2", "large3"];
  const senders = await Promise.all(ids.map((id) => site.startSimulated(id, { functions, returnTimeoutMs: 120_000 })));
  const bystander = await site.startSimulated("bystander");

  const { jid } = await site.publish({ tgt: "large*", fun: "test.large" });
  await whilePinging(
    site,
    bystander,
    eventually(() => senders.every(({ returned }) => returned.includes(jid))),
  );
  const returns = new JobCacheReader(loadConfig(site.configDir)).returns(jid);
  for (const id of ids) t.ok(returns.get(id).get("return") === text, id);

  const shown = await site.run("brine", ["large1", "test.large", "--out=json", "-t", "60"]);
  t.ok(shown.json.large1 === text, "the caller gets all of it too, though events are trimmed");
  const next = await site.run("brine", ["*", "test.ping", "--out=json", "--static", "-t", "60"]);
  t.same(next.json, { bystander: true, large1: true, large2: true, large3: true });
});
