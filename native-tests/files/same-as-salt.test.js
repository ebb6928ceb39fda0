// Asks Salt's own file server and Brine's the same questions about the same awkward tree.
import { mkdirSync, symlinkSync, utimesSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import fc from "fast-check";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { RootDisk } from "../../dist/files/disk/root-disk.js";
import { FileServer } from "../../dist/files/file-server.js";
import { Roots } from "../../dist/files/roots.js";
import { fileSettings } from "../../dist/files/settings.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Fields } from "../../dist/wire/fields.js";
import { configText, createSite, NEWEST, runPython, withoutSalt } from "../support/index.js";

const SALT = `
import gzip, salt.config, salt.fileserver
servers = {}
def run(case):
    if case["dir"] not in servers:
        servers[case["dir"]] = salt.fileserver.Fileserver(salt.config.master_config(case["dir"] + "/master"))
    reply = getattr(servers[case["dir"]], case["call"])(case["load"])
    if case["call"] == "serve_file" and reply["data"] != "":
        reply["data"] = (gzip.decompress(reply["data"]) if "gzip" in reply else reply["data"]).decode()
    return sorted(reply) if case["call"] == "file_envs" and isinstance(reply, list) else reply
`;

const CALLS = {
  file_envs: (server, load) => server.environments(load),
  file_find: (server, load) => server.find(load),
  file_hash: (server, load) => server.hash(load),
  file_hash_and_stat: (server, load) => server.hashAndStat(load),
  serve_file: (server, load) => server.serve(load),
  file_list: (server, load) => server.list("files", load),
  dir_list: (server, load) => server.list("folders", load),
  file_list_emptydirs: (server, load) => server.list("emptyFolders", load),
  symlink_list: (server, load) => server.links(load),
};

const FILES = [
  ...["top.sls", "both", "a/b/c.txt", "a/b.swp", "a-b", ".git/config", "what?", "\u{1F600}", "\uFF21", "x../y"].map(
    (path) => `one/${path}`,
  ),
  ...["two/both", "two/a/other", "two/vacant/filled", "formulas/f1/init.sls", "formulas/f2/more.sls"],
  ...["outside/secret", "outside/folder/inner", "envs/feature/x/top.sls", "envs/2024/top.sls", "envs/nowhere.sls"],
];
const LINKS = {
  "one/to-file": "top.sls",
  "one/to-folder": "a",
  "one/to-vacant": "vacant",
  "one/dangling": "nothing",
  "one/a/up": "../top.sls",
  "one/out-file": "../outside/secret",
  "one/a/far-out": "../../../absent",
};
const HASH_TYPES = ["md5", "sha1", "sha224", "sha384", "sha512", "sha3_256", "blake2b"];
const VARIANTS = [
  {},
  { fileserver_followsymlinks: false },
  { fileserver_ignoresymlinks: true },
  { fileserver_followsymlinks: false, fileserver_ignoresymlinks: true },
  { file_ignore_glob: ["*.swp", "*/one/both", "a"], file_ignore_regex: ["/\\.git($|/)", "^a/b/", "(invalid"] },
  { file_ignore_glob: "*.sls", file_ignore_regex: "vacant" },
];

function questions() {
  const pieces = ["a", "b", "c.txt", "both", "top.sls", "to-folder", "out-folder", "inner", ".", "..", "", "up"];
  const paths = [
    ...FILES.map((path) => path.replace(/^[^/]*\//, "")),
    ...Object.keys(LINKS).map((path) => path.slice("one/".length)),
    ...["", "empty", "init.sls", "out-folder/inner", "|what?", "||both", "a//b///c.txt", "both/", "./both"],
    ...["top.sls?saltenv=2024", "both?index=1", "both?index=-1", "both?index=7", "both?index=x", "both?env=x&y"],
    ...fc.sample(fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 4 }), { seed: 4, numRuns: 60 }),
  ].map((path) => [path].flat().join("/"));
  const lists = ["file_list", "dir_list", "file_list_emptydirs", "symlink_list"];
  return [
    ...[{}, { sources: true }, { back: "git" }, { back: ["roots"] }].map((load) => ["file_envs", load]),
    ...paths.flatMap((path) => ["file_find", "file_hash"].map((call) => [call, { path, saltenv: "base" }])),
    ...["feature/x", "2024", "unknown", "..", "2024/.."].flatMap((saltenv) => [
      ["file_hash_and_stat", { path: "top.sls", saltenv }],
      ["serve_file", { path: "top.sls", saltenv, loc: 0 }],
    ]),
    ...["a/b/c.txt", "empty", "out-file", "absent"].flatMap((path) =>
      [{ loc: 0 }, { loc: 10 }, { loc: 99 }, { loc: 0, gzip: 6 }, {}].map((more) => [
        "serve_file",
        { path, saltenv: "base", ...more },
      ]),
    ),
    ...lists.flatMap((call) => [
      ...["", "a", "/a/", "a//", "/", "a/b", "to-"].map((prefix) => [call, { saltenv: "base", prefix }]),
      ...[{}, { saltenv: 2024 }, { saltenv: "feature/x" }, { saltenv: "unknown" }].map((load) => [call, load]),
    ]),
  ];
}

/** Reading a file may move its access time. */
function withoutAccessTime(reply) {
  const stat = reply?.stat ?? (Array.isArray(reply?.[1]) ? reply[1] : undefined);
  if (stat) stat[7] = 0;
  return reply;
}

async function askBrine(server, call, load) {
  const reply = toPlain(unpack(pack(await CALLS[call](server, Fields.parse(pack(load))))));
  if (reply.gzip) reply.data = gunzipSync(reply.data).toString();
  return withoutAccessTime(reply);
}

t.test("the file server answers as Salt's does", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  // Distinct times, since under __env__ Salt mixes up the hashes of files with the same name and time.
  for (const [index, path] of FILES.entries()) utimesSync(site.write(path, `content of ${path}`), index, index);
  site.write("one/empty", "");
  mkdirSync(site.path("one/vacant"));
  for (const [link, target] of Object.entries(LINKS)) symlinkSync(target, site.path(link));
  symlinkSync(site.path("outside/folder"), site.path("one/out-folder"));
  const file_roots = {
    base: [site.path("one"), site.path("two/"), site.path("formulas/*"), site.path("absent")],
    __env__: [site.path("envs/__env__")],
  };

  const hashQuestion = [["file_hash", { path: "both", saltenv: "base" }]];
  const setups = [
    ...VARIANTS.map((options) => [options, questions()]),
    ...HASH_TYPES.map((hash_type) => [{ hash_type }, hashQuestion]),
  ].map(([options, asked], index) => {
    const dir = site.path(`config${index}`);
    site.write(`config${index}/master`, configText({ root_dir: dir, file_roots, file_buffer_size: 10, ...options }));
    return { options, dir, cases: asked.map(([call, load]) => ({ dir, call, load })) };
  });
  const answers = await runPython(
    NEWEST,
    SALT,
    setups.flatMap(({ cases }) => cases),
  );

  for (const { options, dir, cases } of setups) {
    const settings = fileSettings(loadConfig(dir));
    const server = new FileServer(settings, new Roots(settings, new RootDisk(dir)));
    const [found, wanted] = [{}, {}];
    for (const { call, load } of cases) {
      const question = `${call} ${JSON.stringify(load)}`;
      found[question] = await askBrine(server, call, load);
      wanted[question] = withoutAccessTime(answers.shift());
    }
    t.strictSame(found, wanted, JSON.stringify(options));
  }
});
