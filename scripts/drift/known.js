// What Brine knows of Salt's master. Most of it is read from Brine's own code. What is listed here is either held
// against a running master by native-tests/config/drift.test.js, or is left out of Brine, with the reason.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isClassed } from "../../dist/config/known-names.js";
import { CLEAR_COMMANDS, MINION_COMMANDS } from "../../dist/requests/commands.js";
import { PROJECT_DIR } from "../../harness/salt-releases.js";

const TO_SALT = "goes to the Salt worker with the rest of the load";
const PASSED_ON = "is passed on with the rest of the load";
const NOT_READ = "Salt's master does not read it either";
const BEFORE_3006 = "only minions before 3006 send it";
const ONE_BACK_END = "chooses among back ends, and with more than `roots` the load goes to Salt";

const OLD_ENV = { env: BEFORE_3006 };
const LISTING = { ...OLD_ENV, fsbackend: ONE_BACK_END };
const CALL = { arg: TO_SALT, kwarg: TO_SALT };

/** The fields that Salt's master reads and Brine's handler does not, by command. */
export const UNREAD_FIELDS = {
  _pillar: { clean_cache: TO_SALT, extra_minion_data: TO_SALT, ...OLD_ENV, ver: "is 2 from every minion" },
  _syndic_return: {
    fun_args: PASSED_ON,
    master_id: PASSED_ON,
    out: PASSED_ON,
    sig: "Salt checks it only as part of a relayed return",
  },
  _minion_event: { grains: PASSED_ON },
  revoke_auth: {
    preserve_minion_cache: "the master's option of that name decides, as it does in Salt's next clean-up",
  },
  _file_envs: { back: ONE_BACK_END },
  _file_hash: OLD_ENV,
  _file_hash_and_stat: OLD_ENV,
  _serve_file: OLD_ENV,
  _file_list: LISTING,
  _dir_list: LISTING,
  _symlink_list: LISTING,
  _file_list_emptydirs: OLD_ENV,
  _file_recv: { size: NOT_READ },
  _master_opts: { back: ONE_BACK_END },
  _master_tops: { opts: TO_SALT },
  minion_runner: { ...CALL, no_parse: NOT_READ, tmo: NOT_READ },
  publish: { username: TO_SALT, no_parse: "only the caller's own client reads it" },
  mk_token: { token_expire: TO_SALT },
  runner: { ...CALL, user: TO_SALT },
  wheel: { ...CALL, user: TO_SALT, print_event: TO_SALT },
};

/** The commands that Brine serves, less its own additions. */
export const COMMANDS = [...CLEAR_COMMANDS.keys(), ...MINION_COMMANDS.keys()].filter(
  (name) => !name.startsWith("brine_"),
);

/** Authentication reads these, before any handler. */
const EVERY_REQUEST = ["cmd", "id", "tok"];

export const UNSERVED_COMMANDS = { verify_minion: "takes two arguments, so no request can call it" };

export const PUBLICATION = {
  envelope: ["enc", "load", "sig", "sig_algo"],
  load: `arg auth_list delimiter executor_opts fun id jid master_id metadata module_executors resource_owners ret
    ret_config ret_kwargs serial start_event tgt tgt_type to user`.split(/\s+/),
};

const BY_SALT = "Salt's own code fires it, in a worker";
const SALTS_CLUSTER = "belongs to Salt's master cluster, which Brine refuses";

export const UNFIRED_TAGS = {
  "salt/wheel/*/new": BY_SALT,
  "salt/wheel/*/ret": BY_SALT,
  "salt/event_listen/start": BY_SALT,
  "salt/*/*": "stands for what a module fires through `fire_args`",
  fire_master: "is a minion's own event, on its own bus",
  "salt/stats/*": "`master_stats` is without effect",
  "salt/batch/*/recover": "wakes Salt's batch process from another one; Brine takes up stored batches by itself",
  rotate_cluster_aes_key: SALTS_CLUSTER,
  "cluster/runner/delegate_write": SALTS_CLUSTER,
};

const SOURCE_DIR = join(PROJECT_DIR, "src");
const IMPORT = /from "(\.[^"]+)\.js"/g;
const FIELD_READ = /\.(?:text|value|raw|has|get|integer|bytes|fields|items)\(\s*"(\w+)"/g;
const TAG_FIRED = /\bfire\w*\(\s*(?:"([^"]+)"|`([^`]+)`)/g;

/** The master's code without its comments, by path under src/. */
export function brineSources() {
  const paths = readdirSync(SOURCE_DIR, { recursive: true }).filter(
    (path) => path.endsWith(".ts") && !/^(?:bin|cli|client|config|minion)\//.test(path),
  );
  const code = (path) => readFileSync(join(SOURCE_DIR, path), "utf8").replace(/^\s*(?:\/\/|\/?\*).*/gm, "");
  return new Map(paths.map((path) => [path, code(path)]));
}

/** The files that the nearest comment above a command names in the command table. */
function handlerFiles(command) {
  const table = readFileSync(join(SOURCE_DIR, "requests/commands.ts"), "utf8");
  const above = table.slice(0, table.search(new RegExp(`^  ${command}:`, "m")));
  return above
    .match(/^ {2}\/\/ [\w/-]+\.ts.*/gm)
    .at(-1)
    .match(/[\w/-]+\.ts/g);
}

/** What a command's handler reads, with all that it imports from its own folder of src/. */
function fieldsRead(sources, command) {
  const paths = new Set(handlerFiles(command));
  for (const path of paths) {
    if (!sources.has(path)) throw new Error(`requests/commands.ts names ${path} for ${command}, which does not exist`);
    for (const [, name] of sources.get(path).matchAll(IMPORT)) {
      const imported = join(dirname(path), `${name}.ts`);
      if (imported.split("/")[0] === path.split("/")[0]) paths.add(imported);
    }
  }
  return [...paths].flatMap((path) => [...sources.get(path).matchAll(FIELD_READ)].map(([, field]) => field));
}

/** With `*` for each variable. One at the end may also stand for any word that its file has in quotes. */
export function tagsFired(sources) {
  return [...sources.values()].flatMap((text) => {
    const tags = [...text.matchAll(TAG_FIRED)].map(
      ([, plain, template]) => plain ?? template.replace(/\$\{.*?\}/g, "*"),
    );
    const words = text.match(/(?<=")\w+(?=")/g) ?? [];
    return [...new Set(tags.flatMap((tag) => [tag, ...words.map((word) => tag.replace(/\*$/, word))]))];
  });
}

export function brineKnowledge(sources = brineSources()) {
  const fields = (command) => [
    ...EVERY_REQUEST,
    ...fieldsRead(sources, command),
    ...Object.keys(UNREAD_FIELDS[command] ?? {}),
  ];
  return {
    isClassed,
    commands: new Map([
      ...COMMANDS.map((command) => [command, fields(command)]),
      ...Object.keys(UNSERVED_COMMANDS).map((command) => [command, []]),
    ]),
    publication: Object.values(PUBLICATION).flat(),
    tags: [...tagsFired(sources), ...Object.keys(UNFIRED_TAGS)],
  };
}
