import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { groupOf, OPTION_TABLE } from "../../dist/config/option-table.js";
import { reviewOptions } from "../../dist/config/review.js";
import { saltOptions } from "../../dist/config/salt-options.js";
import { createSite, RELEASES, runPython, tempDir, withoutSalt } from "../support/index.js";
import { referencePages } from "./reference-tables.js";

const NAMES = OPTION_TABLE.flatMap((group) => group.names);

function review(t, text) {
  const dir = tempDir(t);
  writeFileSync(join(dir, "master"), text);
  return reviewOptions(loadConfig(dir));
}

t.test(
  "every master option of every supported Salt has a class, and no default is refused",
  { skip: withoutSalt },
  async (t) => {
    const source = `
import json, salt.config
def run(case):
    return json.loads(json.dumps(dict(salt.config.DEFAULT_MASTER_OPTS), default=lambda frozen: None))`;
    for (const release of RELEASES) {
      const [defaults] = await runPython(release, source);
      const options = Object.keys(defaults);
      t.ok(options.length > 300);
      t.same(
        options.filter((option) => !groupOf(option)),
        [],
        release,
      );
      t.same(review(t, JSON.stringify(defaults)).refused, [], release);
    }
  },
);

t.test("no option has two classes, and all that Brine reads have one", async (t) => {
  t.same(
    NAMES.filter((name, index) => NAMES.indexOf(name) !== index),
    [],
  );
  t.same(
    Object.keys(saltOptions).filter((name) => !["honoured", "handed to Salt"].includes(groupOf(name)?.class)),
    [],
  );
});

t.test("the source uses every option that is called honoured", async (t) => {
  const folder = fileURLToPath(new URL("../../src", import.meta.url));
  const source = readdirSync(folder, { recursive: true })
    .filter((path) => path.endsWith(".ts") && !/option-table|salt-options/.test(path))
    .map((path) => readFileSync(join(folder, path), "utf8").replace(/^\s*(?:\/\/|\/?\*).*/gm, ""))
    .join("\n");
  const words = new Set(source.match(/\w+/g));
  const honoured = OPTION_TABLE.filter((group) => group.class === "honoured").flatMap((group) => group.names);
  t.same(
    honoured.filter((name) => !name.endsWith("*") && !words.has(name)),
    [],
  );
});

t.test("a review sorts what the site set, and says where", async (t) => {
  const found = review(
    t,
    "timeout: 9\ngitfs_base: main\nsock_pool_size: 4\ncache: redis\ntransport: zeromq\npki_dri: /k\nmysql.host: db\n",
  );
  const places = (list) => list.map(({ option, origin }) => `${option} ${origin.split("/").at(-1)}`);
  t.same(places(found.handed), ["gitfs_base master:2"]);
  t.same(places(found.withoutEffect), ["sock_pool_size master:3"]);
  t.same(places(found.refused), ["cache master:4"]);
  t.match(found.warnings.join("\n"), /^\S+master:6: pki_dri is not an option; did you mean pki_dir\?$/);
});

t.test("a refused option stops both the start and the check, by name", async (t) => {
  const site = await createSite(t);
  site.write("etc/master.d/tcp.conf", "# faster?\ntransport: tcp\n");
  for (const args of [[], ["check"]]) {
    const { code, stdout, stderr } = await site.run("brine-master", args);
    t.not(code, 0);
    t.match(stdout + stderr, /tcp\.conf:2.*transport|transport.*tcp\.conf:2/);
  }
  t.notOk(existsSync(join(site.pkiDir, "master.pem")));
});

t.test("the reference tables in the docs are current", async (t) => {
  for (const { path, text, current } of referencePages()) {
    t.equal(text, current, `${path}; to write it again, run node native-tests/config/reference-tables.js`);
  }
});
