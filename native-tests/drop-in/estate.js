// A small site that uses most of what a master offers, and the jobs that exercise it.
import { randomBytes } from "node:crypto";
import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { createSite } from "../support/index.js";

export const MINIONS = {
  web1: { release: "3008", grains: { role: "web", rack: { row: 1 }, tags: ["edge", "tls"] } },
  db1: { release: "3006", grains: { role: "db", rack: { row: 2 }, tags: ["tls"] } },
};

const FILES = {
  "files/top.sls": "base:\n  '*': [common]\n  'role:web':\n    - match: grain\n    - web\ndev:\n  'db*': [trial]\n",
  "files/macros.jinja": "{% macro shout(text) %}{{ text | upper }}!{% endmacro %}",
  "files/common/init.sls": `
{% set out = opts.root_dir ~ '/out' %}
motd:
  file.managed:
    - name: {{ out }}/motd
    - source: salt://common/motd.jinja
    - template: jinja
    - makedirs: True
tree:
  file.recurse:
    - name: {{ out }}/tree
    - source: salt://common/tree
    - include_empty: True
    - keep_symlinks: True
    - file_mode: keep
`,
  "files/common/motd.jinja":
    "{% from 'macros.jinja' import shout %}{{ shout(grains.role) }} {{ pillar.ratio }} {{ pillar.ports | list }}\n",
  "files/common/tree/empty.txt": "",
  "files/common/tree/deep/naïve name.txt": "über\r\n",
  "files/common/tree/hidden.swp": "ignored",
  "files/common/tree/shadowed.txt": "from the first root\n",
  "overlay/common/tree/shadowed.txt": "from the second root\n",
  "overlay/common/tree/extra.txt": "only in the second root\n",
  "files/web.sls":
    "include: [common]\nmissing:\n  file.managed:\n    - name: {{ opts.root_dir }}/out/no\n    - source: salt://absent\n",
  "dev/trial.sls": "trial:\n  test.succeed_with_changes: []\n",
  "files/_modules/estate.py": "def hello():\n    return {1: 1.0, 'big': 2**63, 'none': None}\n",
  "files/_grains/estate.py": "def synced():\n    return {'synced': True}\n",
  "pillar/top.sls": "base:\n  '*': [shared]\n  'G@role:db and db*':\n    - match: compound\n    - db\n",
  "pillar/shared.sls": "include: [ports]\nratio: 1.0\nenabled: yes\nmode: 0644\nsite: {name: east, tier: 1}\n",
  "pillar/ports.sls": "ports:\n  443: https\n  80: http\n",
  "pillar/db.sls": "site: {tier: 2}\nowner: dba\n",
};

/** The site, with no master or minion running yet. */
export async function createEstate(t) {
  const site = await createSite(t);
  site.configure({
    file_roots: { base: [site.path("files"), site.path("overlay")], dev: [site.path("dev")] },
    file_ignore_glob: ["*.swp"],
    file_buffer_size: 100_000,
    file_recv: true,
    peer: { "web.*": ["test.echo"] },
    nodegroups: { backend: "G@role:db or L@nobody" },
  });
  for (const [path, content] of Object.entries(FILES)) site.write(path, content);
  site.write("files/common/tree/blob.bin", randomBytes(250_000));
  site.write("files/common/tree/run.sh", "#!/bin/sh\n", { mode: 0o755 });
  mkdirSync(site.path("files/common/tree/vacant"));
  symlinkSync("deep/naïve name.txt", site.path("files/common/tree/link"));
  return site;
}

export function startMinions(site) {
  const config = { mine_functions: { "grains.get": ["role"] }, mine_enabled: false };
  return Promise.all(Object.entries(MINIONS).map(([id, options]) => site.startMinion(id, { ...options, config })));
}

/** Removes what the jobs made and fetched, so that the next master has to serve all of it again. */
export function undoJobs(site) {
  const made = ["out", "cache/files", "var/cache/salt/minion/extmods", "zipped.bin"];
  for (const id of Object.keys(MINIONS)) {
    for (const path of made) rmSync(site.path("minions", id, path), { recursive: true, force: true });
    rmSync(site.path("cache/minions", id, "files"), { recursive: true, force: true });
  }
}

const TARGETS = [
  ["glob", "w?b[0-9]"],
  ["list", ["db1"]],
  ["pcre", "(web|db)\\d$"],
  ["grain", "rack:row:2"],
  ["grain_pcre", "tags:ed.*"],
  ["pillar", "site:tier:1"],
  ["pillar_pcre", "owner:d[a-z]+"],
  ["ipcidr", "127.0.0.0/8"],
  ["compound", "G@tags:tls and not ( I@owner:dba or E@x.* )"],
  ["nodegroup", "backend"],
];

/** By name: the target, the function, its arguments and the target's type. */
export function jobsFor(site) {
  const blob = site.path("files/common/tree/blob.bin");
  return {
    "pillar.items": ["db1", "pillar.items"],
    "pillar.items, unmasked": ["web1", "pillar.items", ["unmask=True"]],
    "saltutil.sync_all": ["*", "saltutil.sync_all", ["refresh=False"]],
    highstate: ["*", "state.highstate"],
    "a synced module": ["*", "estate.hello"],
    "cp.list_master": ["db1", "cp.list_master"],
    "a gzipped fetch": [
      "web1",
      "cp.get_file",
      ["salt://common/tree/blob.bin", site.path("minions/web1/zipped.bin"), "gzip=5"],
    ],
    "cp.push": ["*", "cp.push", [blob, "upload_path=/pushed/blob.bin"]],
    "mine.flush": ["*", "mine.flush"],
    "mine.update": ["*", "mine.update"],
    "mine.send": ["db1", "mine.send", ["secret", "mine_function=test.echo", "text=for web", "allow_tgt=web*"]],
    "mine.get": ["*", "mine.get", ["*", "grains.get,secret"]],
    "mine.get by grain": ["web1", "mine.get", ["role:db", "grains.get", "tgt_type=grain"]],
    "an allowed peer call": ["web1", "publish.publish", ["db*", "test.echo", "arg=hello", "timeout=30"]],
    "a refused peer call": ["db1", "publish.publish", ["web*", "test.echo", "arg=hello"]],
    "event.send": ["web1", "event.send", ["estate/deployed", "version=1.5"]],
    "several functions": ["db1", ["test.echo", "test.false"], [["one"], []]],
    "a missing function": ["web1", "no.such"],
    ...Object.fromEntries(TARGETS.map(([type, target]) => [`${type} target`, [target, "test.ping", [], type]])),
  };
}
