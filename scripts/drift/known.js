// What Brine knows of Salt's master. Most of it is read from Brine's own code. What is listed here is either held
// against a running master by native-tests/config/drift.test.js, or is left out of Brine, with the reason.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isClassed } from "../../dist/config/known-names.js";
import { PROJECT_DIR } from "../../harness/salt-releases.js";

const TO_SALT = "goes to the Salt worker with the rest of the load";
const PASSED_ON = "is passed on with the rest of the load";
const NOT_READ = "Salt's master does not read it either";
const BEFORE_3006 = "only minions before 3006 send it";
const ONE_BACK_END = "chooses among back ends, and with more than `roots` the load goes to Salt";

const files = (unread) => ({ code: /files/, unread });
const listing = files({ env: BEFORE_3006, fsbackend: ONE_BACK_END });
const mine = { code: /\bmine\b/ };
const peer = { code: /peer/ };
const saltCall = (unread) => ({ code: /salt-calls/, unread });

/** `code` matches the paths under src/ of a command's handler, which reads every field that is not in `unread`. */
export const COMMANDS = {
  _auth: { code: /sign-in|^auth\// },
  _pillar: {
    code: /pillar/,
    unread: { clean_cache: TO_SALT, extra_minion_data: TO_SALT, env: BEFORE_3006, ver: "is 2 from every minion" },
  },
  _return: { code: /minion-reports|returns|^jobs\// },
  _syndic_return: {
    code: /syndics/,
    unread: {
      fun_args: PASSED_ON,
      master_id: PASSED_ON,
      out: PASSED_ON,
      sig: "Salt checks it only as part of a relayed return",
    },
  },
  _minion_event: { code: /minion-reports/, unread: { grains: PASSED_ON } },
  revoke_auth: {
    code: /minion-reports/,
    unread: { preserve_minion_cache: "the master's option of that name decides, as it does in Salt's next clean-up" },
  },
  _register_resources: { code: /resources/ },
  _mine: mine,
  _mine_get: mine,
  _mine_delete: mine,
  _mine_flush: mine,
  _file_envs: files({ back: ONE_BACK_END }),
  _file_find: files(),
  _file_hash: files({ env: BEFORE_3006 }),
  _file_hash_and_stat: files({ env: BEFORE_3006 }),
  _serve_file: files({ env: BEFORE_3006 }),
  _file_list: listing,
  _dir_list: listing,
  _symlink_list: listing,
  _file_list_emptydirs: files({ env: BEFORE_3006 }),
  _file_recv: files({ size: NOT_READ }),
  _master_opts: files({ back: ONE_BACK_END }),
  _master_tops: files({ opts: TO_SALT }),
  minion_pub: peer,
  minion_publish: peer,
  pub_ret: peer,
  minion_runner: saltCall({ arg: TO_SALT, kwarg: TO_SALT, no_parse: NOT_READ, tmo: NOT_READ }),
  publish: {
    code: /publish\.ts|launch/,
    unread: { username: TO_SALT, no_parse: "only the caller's own client reads it" },
  },
  ping: { code: /publish\.ts/ },
  get_token: saltCall(),
  mk_token: saltCall({ token_expire: TO_SALT }),
  runner: saltCall({ arg: TO_SALT, kwarg: TO_SALT, user: TO_SALT }),
  wheel: saltCall({ arg: TO_SALT, kwarg: TO_SALT, user: TO_SALT, print_event: TO_SALT }),
};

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

const FIELD_READ = /\.(?:text|value|raw|has|get|integer|bytes|fields|items)\(\s*"(\w+)"/g;
const TAG_FIRED = /\bfire\w*\(\s*(?:"([^"]+)"|`([^`]+)`)/g;

/** The master's code without its comments, by path under src/. */
export function brineSources() {
  const folder = join(PROJECT_DIR, "src");
  const paths = readdirSync(folder, { recursive: true }).filter(
    (path) => path.endsWith(".ts") && !/^(?:bin|cli|client|config|minion)\//.test(path),
  );
  const code = (path) => readFileSync(join(folder, path), "utf8").replace(/^\s*(?:\/\/|\/?\*).*/gm, "");
  return new Map(paths.map((path) => [path, code(path)]));
}

export function fieldsRead(sources, { code }) {
  const own = [...sources].filter(([path]) => code.test(path));
  return own.flatMap(([, text]) => [...text.matchAll(FIELD_READ)].map(([, field]) => field));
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
  const fields = (entry) => [...EVERY_REQUEST, ...fieldsRead(sources, entry), ...Object.keys(entry.unread ?? {})];
  return {
    isClassed,
    commands: new Map([
      ...Object.entries(COMMANDS).map(([command, entry]) => [command, fields(entry)]),
      ...Object.keys(UNSERVED_COMMANDS).map((command) => [command, []]),
    ]),
    publication: Object.values(PUBLICATION).flat(),
    tags: [...tagsFired(sources), ...Object.keys(UNFIRED_TAGS)],
  };
}
