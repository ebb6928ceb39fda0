// Writes a Salt tree with the shape of public ones: about 300 SLS files, a third of them with Jinja, maps read with
// import_yaml, gpg secrets, a #!py file, an ext_pillar, and a file for each host. The layout is that of `--tree`.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import { runOrThrow } from "../../harness/processes.js";
import { grainsOf, words } from "./content.js";

const SITES = ["ams", "fra", "nyc", "sfo"];
const ROLES = words("role", 24);
const COMMON = words("base", 16);
const USERS = words("user", 40);
const HOSTS = words("host", 120).map((name, number) => ({
  name,
  number,
  site: SITES[number % SITES.length],
  role: ROLES[number % ROLES.length],
}));
/** The states that every host gets, and the files that each manages. */
const FORMULAS = words("formula", 24);
const FILES_PER_FORMULA = 4;

const mapOf = (names, value) => Object.fromEntries(names.map((name, index) => [name, value(name, index)]));
const settings = (stem, count) =>
  mapOf(words(`${stem}_`, count), (name, index) => [index, `/etc/${name}.conf`, true, words(name, 3)][index % 4]);

const PILLAR_TOP = `{%- set role = salt['grains.get']('role') %}
base:
  '*': [common, users.*, inventory]
  'role:{{ role }}':
    - match: grain
    - roles.{{ role }}
${SITES.map((site) => `  ${site}:\n    - match: nodegroup\n    - sites.${site}`).join("\n")}
${ROLES.map((role) => `  'G@role:${role} and G@os:Debian':\n    - roles.${role}.firewall`).join("\n")}
  '{{ grains.id }}':
    - hosts.{{ grains.id.split('.')[0] }}
`;

const MACROS = `{%- macro listener(name, address, port, tls=false) %}
    {{ name }}:
      bind: {{ address }}:{{ port }}
      {%- if tls %}
      certificate: /etc/ssl/{{ name | replace('_', '-') }}.pem
      {%- endif %}
{%- endmacro %}
`;

const commonTemplate = (name, index) => `{%- import_yaml 'data/${index % 4 ? "networks" : "hosts"}.yaml' as known %}
{%- set family = salt['grains.get']('os_family') %}
{%- set own = known.pop(grains.${index % 4 ? "site" : "host"}) %}
${name}:
  address: {{ own.address }}
  neighbours:
  {%- for other, facts in known.items() if facts.site == grains.site %}
    {{ other }}: {{ facts.address }}
  {%- endfor %}
${words("option", 8)
  .map(
    (option, n) => `  {%- if family == 'Debian' and grains.num_cpus > ${n * 2} %}
  ${option}: {{ (grains.num_cpus * ${n + 1}) | string | upper }}
  {%- else %}
  ${option}: {{ own.get('${option}', 'default') | yaml_encode }}
  {%- endif %}`,
  )
  .join("\n")}
${stringify({ packages: mapOf(words(`${name}-package`, 6), () => ({})), [`${name}_settings`]: settings(name, 16) })}`;

const roleTemplate = (role) => `{%- from 'macros.jinja' import listener %}
{%- import_yaml 'data/hosts.yaml' as hosts %}
include: [.secrets]
${role}:
  listeners:
  {%- for port in range(8000, 8006) %}
    {{- listener('${role}_' ~ port, hosts[grains.host].address, port, tls=port is even) }}
  {%- endfor %}
  peers: {{ hosts | dictsort | selectattr('1.role', 'eq', '${role}') | map('first') | list | json }}
${stringify({ [`${role}_settings`]: settings(role, 30) })}`;

const INVENTORY = `#!py
def run():
    return {"inventory": {"name": __grains__["id"], "addresses": sorted(__grains__["ipv4"])}}
`;

const EXT_PILLAR = `import hashlib

def ext_pillar(minion_id, pillar, **regions):
    matches = __salt__["match.compound"]
    region = next((name for name, target in regions.items() if matches(target, minion_id)), None)
    return {"region": region, "inventory": {"token": hashlib.sha256(minion_id.encode()).hexdigest()}}
`;

function pillarFiles(encrypted) {
  const address = (number) => `10.0.${number >> 8}.${number & 255}`;
  const hostFacts = ({ number, site, role }) => ({ site, role, address: address(number), disks: { root: "20G" } });
  const files = {
    "top.sls": PILLAR_TOP,
    "macros.jinja": MACROS,
    "inventory.sls": INVENTORY,
    "data/hosts.yaml": stringify(Object.fromEntries(HOSTS.map((host) => [host.name, hostFacts(host)]))),
    "data/networks.yaml": stringify(
      mapOf(SITES, (site, n) => ({ site, address: `10.${n}.0.0`, ...settings(site, 8) })),
    ),
    "common/init.sls": stringify({ include: [...COMMON, "secrets"].map((name) => `.${name}`) }),
    "common/secrets.sls": `#!yaml|gpg\n${stringify({ secrets: { relay: encrypted.common } })}`,
  };
  for (const [index, name] of COMMON.entries()) {
    files[`common/${name}.sls`] =
      index % 2 ? stringify({ [name]: settings(name, 24) }) : commonTemplate(name, index / 2);
  }
  for (const [index, name] of USERS.entries()) {
    const user = { uid: 2000 + index, groups: ["staff"], ssh_keys: [`ssh-ed25519 ${name.repeat(10)}`] };
    files[`users/${name}.sls`] = stringify({ users: { [name]: { ...user, access: { [ROLES[index % 24]]: true } } } });
  }
  for (const site of SITES) files[`sites/${site}.sls`] = stringify({ site: settings(site, 12) });
  for (const role of ROLES) {
    files[`roles/${role}/init.sls`] = roleTemplate(role);
    files[`roles/${role}/firewall.sls`] = stringify({
      firewall: mapOf(words(role, 5), (_, n) => ({ port: 8000 + n })),
    });
    files[`roles/${role}/secrets.sls`] = `#!yaml|gpg\n${stringify({ secrets: { [role]: encrypted[role] } })}`;
  }
  for (const { name, number } of HOSTS) {
    const motd = number % 3 ? `${name} is managed` : "{{ grains.id }} has {{ grains.num_cpus }} cores";
    files[`hosts/${name}.sls`] = `motd: ${motd}\n${stringify({ host: settings(name, 8) })}`;
  }
  return files;
}

function stateFiles() {
  const files = { "top.sls": stringify({ base: { "*": FORMULAS } }) };
  for (const name of FORMULAS) {
    const managed = words("file", FILES_PER_FORMULA);
    files[`${name}/map.jinja`] = `{% set conf = {'folder': '/nonexistent/${name}', 'mode': '0644'} %}\n`;
    files[`${name}/init.sls`] = `{%- from '${name}/map.jinja' import conf %}
include: [.service]
{%- for file in ${JSON.stringify(managed)} %}
{{ conf.folder }}/{{ file }}:
  file.managed: [source: 'salt://${name}/files/{{ file }}', mode: '{{ conf.mode }}', makedirs: true]
{%- endfor %}
`;
    files[`${name}/service.sls`] = stringify(mapOf(words(`${name}-step`, 3), () => "test.succeed_without_changes"));
    for (const file of managed) files[`${name}/files/${file}`] = stringify(settings(`${name}_${file}`, 30));
  }
  return files;
}

async function encryptSecrets(home) {
  mkdirSync(home, { recursive: true, mode: 0o700 });
  const gpg = (args, input) => runOrThrow("gpg", ["--homedir", home, "--batch", ...args], { input });
  await gpg(["--passphrase", "", "--quick-generate-key", "bench", "future-default", "default"]);
  const encrypted = {};
  for (const name of ["common", ...ROLES]) {
    encrypted[name] = (await gpg(["--armor", "--encrypt", "--recipient", "bench"], `the secret of ${name}`)).stdout;
  }
  return encrypted;
}

/** Leaves a gpg-agent running for `dir/gpgkeys`. It ends by itself when that folder is removed. */
export async function writeSampleTree(dir) {
  const write = (folder, files) => {
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(dir, folder, path)), { recursive: true });
      writeFileSync(join(dir, folder, path), text);
    }
  };
  const grains = ({ name, number, site, role }) => [`${name}.example`, { ...grainsOf(number), host: name, site, role }];
  write("pillar", pillarFiles(await encryptSecrets(join(dir, "gpgkeys"))));
  write("salt", stateFiles());
  write(".", {
    "modules/pillar/region.py": EXT_PILLAR,
    "minions.yaml": stringify(Object.fromEntries(HOSTS.map(grains))),
    master: stringify({
      extension_modules: "modules",
      nodegroups: mapOf(SITES, (site) => `G@site:${site}`),
      ext_pillar: [{ region: { europe: "G@site:ams or G@site:fra", america: "G@site:nyc or G@site:sfo" } }],
    }),
  });
}
