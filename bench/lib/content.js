// What the benchmarks' minions are and what they ask for.
import { createHash, randomBytes } from "node:crypto";
import { stringify } from "yaml";
import { pack, Raw } from "../../dist/wire/codec.js";

export const ID_PREFIX = "sim-";
export const RACKS = 100;
const USERS = Array.from({ length: 20 }, (_, index) => `user${index}`);
const FIRST_UID = 2000;
const DEFAULTS = { workers: 4, timeout: 30, modules: ["ssl", "gzip", "status"] };

export const words = (stem, count) => Array.from({ length: count }, (_, index) => `${stem}${index}`);

/** About as many grains, of about the size, as a Linux server reports. */
export function grainsOf(number) {
  return {
    os: "Debian",
    os_family: "Debian",
    num_cpus: 8,
    role: number % 2 === 0 ? "web" : "db",
    rack: `r${number % RACKS}`,
    ipv4: ["127.0.0.1", `10.0.${number >> 8}.${number & 255}`],
    cpu_flags: words("flag_", 120),
    ...Object.fromEntries(words("fact_", 60).map((name) => [name, `${name} of host ${number}`])),
  };
}

export const REPORT_FUNCTION = "bench.report";

/** A return of about 1 kB that no other minion gives, and no other job. */
export function reportOf(id) {
  return Object.fromEntries(
    words("mount", 16).map((name) => [name, { host: id, used: randomBytes(16).toString("hex") }]),
  );
}

/** The function and the result of a return of about this size: one long "text", or "state results". */
export function largeResult(form, bytes) {
  if (form === "text") return { fun: "cmd.run", return: Buffer.alloc(bytes, "output\n") };
  const state = (name, number) => [
    `file_|-${name}_|-${name}_|-managed`,
    {
      name,
      result: true,
      changes: {},
      comment: `File ${name} is in the correct state`,
      duration: 1.5,
      start_time: "12:00:00.000000",
      __id__: name,
      __sls__: "site.files",
      __run_num__: number,
    },
  ];
  const count = Math.round(bytes / pack(state("/srv/site/file10000", 10_000)).length);
  return { fun: "state.apply", return: new Raw(pack(new Map(words("/srv/site/file", count).map(state)))) };
}

/** What every minion must get, from either form of the pillar. */
export function expectedPillar(form) {
  const user = (name, index) => [name, { uid: FIRST_UID + index, home: `/home/${name}`, groups: ["staff", "debian"] }];
  return {
    form,
    packages: { editor: "vim-nox", manager: "apt" },
    app: { ...DEFAULTS, threads: 16 },
    users: Object.fromEntries(USERS.map(user)),
  };
}

const JINJA_FILES = {
  common: `form: jinja
packages:
{% if grains['os_family'] == 'Debian' %}
  editor: vim-nox
  manager: apt
{% else %}
  editor: vim-enhanced
  manager: dnf
{% endif %}
`,
  app: `{% import_yaml 'defaults.yaml' as defaults %}
app:
  workers: {{ defaults.workers }}
  timeout: {{ defaults.timeout }}
  modules: {{ defaults.modules | json }}
  threads: {{ grains['num_cpus'] * 2 }}
`,
  users: `users:
{% for index in range(${USERS.length}) %}
  user{{ index }}:
    uid: {{ ${FIRST_UID} + index }}
    home: /home/user{{ index }}
    groups: [staff, {{ grains['os'] | lower }}]
{% endfor %}
`,
};

/** A top file and three SLS files. `form` is "jinja" or "plain"; both give the same data. */
export function writePillar(site, form) {
  const { app, users, ...common } = expectedPillar(form);
  const plain = { common: stringify(common), app: stringify({ app }), users: stringify({ users }) };
  site.write("pillar/defaults.yaml", stringify(DEFAULTS));
  for (const [name, text] of Object.entries(form === "jinja" ? JINJA_FILES : plain)) {
    site.write(`pillar/${name}.sls`, text);
  }
  site.write("pillar/top.sls", "base:\n  '*':\n    - common\n    - app\n    - users\n");
}

export function writeServedFile(site, path, bytes) {
  const content = randomBytes(bytes);
  site.write(`files/${path}`, content);
  return { path, sha256: createHash("sha256").update(content).digest("hex") };
}

/** Twenty files of 0.5 to 4.3 kB. */
export function writeSmallFiles(site) {
  return words("small/", 20).map((path, index) => writeServedFile(site, path, 500 + index * 200));
}
