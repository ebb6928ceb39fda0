// Cached grains, pillar and mine data that cannot be read never pass for none.
import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { userInfo } from "node:os";
import t from "tap";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { checks, NOBODY, withoutOtherUser } from "../health/helpers.js";
import { createSite, eventually, NEWEST, withoutSalt } from "../support/index.js";

/** Too large to be kept in memory before something searches it. */
const LARGE = "x".repeat(20_000);

/** A master that has web1's grains in memory, and its pillar and mine only on disk. */
async function startFleet(t, { salt, user = userInfo().username, ...options } = {}) {
  const site = await createSite(t, { user, ...options });
  site.write("pillar/top.sls", "base: {'*': [all]}");
  site.write("pillar/all.sls", `role: web\nlarge: ${LARGE}`);
  await site.startBrine({ salt });
  const minion = await site.startSimulated("web1", { grains: { os: "Debian" } });
  await minion.ask({ cmd: "_mine", data: { old: LARGE } });
  const health = async () => (await checks(site)).minion_data;
  return {
    site,
    minion,
    target: (tgt, tgt_type) =>
      site.clearRequest({
        cmd: "publish",
        fun: "test.ping",
        tgt,
        tgt_type,
        key: readFileSync(site.path(`cache/.${user}_key`), "utf8"),
        user,
      }),
    mine: (fun, tgt = "*", tgt_type = "glob") => minion.ask({ cmd: "_mine_get", tgt, tgt_type, fun }),
    onDisk: (path) => toPlain(unpack(readFileSync(site.path("cache", path)))),
    healthy: () => eventually(async () => (await health()).ok),
    async warns(t, path) {
      const { detail } = await eventually(async () => {
        const check = await health();
        return !check.ok && check.detail.includes(path) && check;
      });
      t.notMatch(detail, "web1");
    },
  };
}

/** Each sets off a fault at a path, and gives what ends it. */
const FAULTS = {
  "is moved away": (path) => {
    renameSync(path, `${path}.away`);
    return () => {
      rmSync(path, { recursive: true, force: true });
      renameSync(`${path}.away`, path);
    };
  },
  "leaves an empty mount point, and comes back as a copy": (path) => {
    renameSync(path, `${path}.away`);
    mkdirSync(path);
    return () => cpSync(`${path}.away`, path, { recursive: true });
  },
  "gives errors": (path) => {
    const mend = FAULTS["is moved away"](path);
    symlinkSync(path, path);
    return mend;
  },
};

async function survives(t, fleet, folders, setOff) {
  const { site, minion, target, mine, onDisk } = fleet;
  const paths = folders.map((folder) => site.path(folder));
  const mends = paths.map(setOff);
  await fleet.warns(t, paths[0]);
  t.match((await target("role:web", "pillar")).reason, `cannot read the minion data cache: ${paths[0]}`);
  t.same((await target("os:Debian", "grain")).load.minions, ["web1"], "what is in memory still serves");
  await t.rejects(mine("old"), /Some exception/);
  await t.rejects(mine("old", "role:web", "pillar"), /Some exception/);
  for (const load of [
    { cmd: "_mine", data: { new: 1 } },
    { cmd: "_mine_delete", fun: "old" },
    { cmd: "_mine_flush" },
  ]) {
    t.equal(await minion.ask(load), "", load.cmd);
  }
  await minion.session.pillar({ grains: { os: "Fedora" } });

  for (const mend of mends) mend();
  await fleet.healthy();
  t.same(onDisk("mine/web1.p"), { old: LARGE });
  t.match(onDisk("grains/web1.p"), { os: "Fedora" }, "what came meanwhile is saved");
  t.same(await mine("old", "role:web", "pillar"), { web1: LARGE });
}

for (const [name, setOff] of Object.entries(FAULTS)) {
  t.test(`a bank's folder ${name}`, async (t) => {
    await survives(t, await startFleet(t), ["cache/pillar", "cache/mine"], setOff);
  });
}

t.test("the master may not read the banks", { skip: withoutOtherUser() }, async (t) => {
  const fleet = await startFleet(t, { user: "nobody" });
  t.equal(statSync(fleet.site.path("cache/mine/web1.p")).uid, NOBODY);
  await survives(t, fleet, ["cache/pillar", "cache/mine"], (path) => {
    chmodSync(path, 0);
    return () => chmodSync(path, 0o700);
  });
});

t.test("while the cachedir is away, a mine in memory is served and updated, and nothing is deleted", async (t) => {
  const fleet = await startFleet(t);
  const { site, minion, mine, onDisk } = fleet;
  site.write("cache/minions/web1/mine.p", pack({}));
  await minion.ask({ cmd: "_mine", data: { old: 1 } });
  t.same(await mine("old"), { web1: 1 });

  let mend = FAULTS["is moved away"](site.path("cache/mine"));
  t.same(await mine("old"), { web1: 1 });
  t.ok(existsSync(site.path("cache/minions/web1/mine.p")), "the copy in the other layout stays");
  mend();

  mend = FAULTS["is moved away"](site.cacheDir);
  await fleet.warns(t, `${site.cacheDir} `);
  t.equal(await minion.ask({ cmd: "_mine", data: { new: 2 } }), true);
  t.same(await mine("old,new", "os:Debian", "grain"), { old: { web1: 1 }, new: { web1: 2 } });
  t.notOk(existsSync(site.path("cache/mine")));
  mend();
  await fleet.healthy();
  t.same(onDisk("mine/web1.p"), { old: 1, new: 2 });
});

t.test("a cachedir that is emptied under the master is filled again, each time", async (t) => {
  const { site, minion, target, mine, onDisk, healthy } = await startFleet(t);
  for (const os of ["Fedora", "Arch"]) {
    for (const name of readdirSync(site.cacheDir).filter((each) => !each.startsWith("."))) {
      rmSync(site.path("cache", name), { recursive: true, maxRetries: 3 });
    }
    await minion.session.pillar({ grains: { os } });
    t.equal(await minion.ask({ cmd: "_mine", data: { os } }), true);
    t.match(onDisk("grains/web1.p"), { os });
    t.match(onDisk("pillar/web1.p"), { role: "web" });
    t.same(onDisk("mine/web1.p"), { os });
    t.same(await mine("os", "role:web", "pillar"), { web1: os });
    t.same((await target(`os:${os}`, "grain")).load.minions, ["web1"]);
    await healthy();
    t.ok(readdirSync(site.path("cache/jobs")).length > 0, "the job is recorded");
  }
});

t.test("what an operator clears or flushes with salt-run is gone, and no fault", { skip: withoutSalt }, async (t) => {
  const { site, minion, target, mine, onDisk, healthy } = await startFleet(t, {
    salt: NEWEST,
    cache_runner_allow_minions_bank: true,
  });
  t.same(await mine("old"), { web1: LARGE });
  t.match(await site.runStock(NEWEST, "salt-run", ["cache.flush", "mine"]), { code: 0 });
  await eventually(async () => (await mine("old")).web1 === undefined);
  t.same((await target("role:web", "pillar")).load.minions, ["web1"]);
  t.match(await site.runStock(NEWEST, "salt-run", ["cache.clear_all", "web1"]), { code: 0 });
  for (const [tgt, type] of Object.entries({ "role:web": "pillar", "os:Debian": "grain" })) {
    t.match((await target(tgt, type)).load.error, "could not resolve minions");
  }
  await healthy();
  await minion.ask({ cmd: "_mine", data: { new: 1 } });
  t.same(onDisk("mine/web1.p"), { new: 1 });
});
