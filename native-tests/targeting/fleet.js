import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../../dist/config/load.js";
import { MinionDataCache } from "../../dist/minion-data/cache.js";
import { PyFloat } from "../../dist/python-compat/value.js";
import { Targets } from "../../dist/targeting/targets.js";
import { pack } from "../../dist/wire/codec.js";
import { tempDir } from "../support/index.js";

export const NODEGROUPS = {
  webs: "web* or G@roles:web",
  pair: ["web1", "db1"],
  bare: "web1 db2",
  regex: ["web[12]"],
  nested: "N@webs and not N@pair",
  listed: ["N@pair", "or", "G@os:Debian"],
  loop: "db* or N@loop",
  empty: [],
};

const site = (room) => ({ room, rack: { row: 3, tags: ["a", "b:c"] } });

export const MINIONS = {
  web1: {
    grains: { os: "Ubuntu", roles: ["web", "Cache"], site: site("South"), ipv4: ["10.0.0.1", "127.0.0.1"], cpus: 4 },
    pillar: { env: "prod", users: { ann: { uid: 1 } } },
  },
  web2: {
    grains: { os: "Debian", roles: [{ web: { port: 80 } }, "db"], ipv4: ["10.0.1.2"], ipv6: ["fe80::1", "::1"] },
    pillar: { env: "Prod2", users: {} },
  },
  db1: {
    grains: { os: "Ubuntu", site: site("a:b"), virtual: true, load: new PyFloat(1), none: null, ipv6: ["2001:db8::5"] },
    pillar: { env: "dev", users: ["ann", "bob"] },
  },
  db2: {
    grains: new Map(
      Object.entries({ os: "", roles: "web", ipv4: "10.0.0.12", ports: new Map([[80, "web"]]).set(true, "a") }),
    ).set(4, "a"),
    pillar: {},
  },
  "Édge.1": { grains: { os: "ÜBER", roles: [["web"], 4], site: {}, "*": "a" }, pillar: { env: "*" } },
  uncached: undefined,
};

/** A master's view of `minions`, over a cache in a new folder that Salt can read too. */
export function createFleet(t, { options = {}, layout = "banks", minions = MINIONS } = {}) {
  const dir = tempDir(t);
  const settings = { cachedir: join(dir, "cache"), pki_dir: join(dir, "pki"), nodegroups: NODEGROUPS, ...options };
  writeFileSync(join(dir, "master"), JSON.stringify({ root_dir: "/", sock_dir: join(dir, "sock"), ...settings }));
  const config = loadConfig(dir);
  const warnings = [];
  const log = { warn: (facts, message) => warnings.push({ ...facts, message }) };
  const accepted = new Set(Object.keys(minions));
  const restart = () => {
    const data = new MinionDataCache({ cachedir: settings.cachedir, layout, log, hasKey: (id) => accepted.has(id) });
    return { data, targets: new Targets({ config, accepted: () => accepted, data }) };
  };
  const { data, targets } = restart();
  for (const [id, minion] of Object.entries(minions)) {
    if (minion) data.store(id, pack(minion.grains), pack(minion.pillar));
  }
  return { dir, config, log, warnings, accepted, data, targets, restart };
}

/** Python that gives `opts` and `checker`, Salt's own `CkMinions`, over the same folders. */
export function saltChecker({ dir, accepted }) {
  return `
import logging, os, warnings
warnings.simplefilter("ignore")
import salt.config, salt.utils.minions
logging.disable(logging.CRITICAL)
opts = salt.config.master_config(${JSON.stringify(join(dir, "master"))})
for folder in ("minions", "minions_pre", "minions_rejected", "minions_denied"):
    os.makedirs(os.path.join(opts["pki_dir"], folder), exist_ok=True)
for name in ${JSON.stringify([...accepted])}:
    with open(os.path.join(opts["pki_dir"], "minions", name), "w") as key:
        key.write("key")
opts["__role"] = "master"
checker = salt.utils.minions.CkMinions(opts)
`;
}
