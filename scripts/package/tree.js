// The files that both packages install, laid out under a root folder.
import { cpSync, mkdirSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { gzipSync } from "node:zlib";
import { manPage } from "./man.js";
import { copyNode } from "./node.js";
import { HOME, manifest, output, PROJECT_DIR, readProjectFile, write } from "./project.js";

export function buildTree(root, nodeDir) {
  const home = join(root, HOME);
  copyNode(nodeDir, join(home, "node"));
  copyBrine(home);
  addCommands(root);
  write(join(root, "usr/lib/systemd/system/brine-master.service"), readProjectFile("systemd/brine-master.service"));
  for (const rule of ["master.logrotate", "audit.logrotate"]) {
    write(join(home, "conf", rule), readProjectFile(`packaging/${rule}`));
  }
  write(join(root, "usr/share/doc/brine/copyright"), readProjectFile("LICENSE"));
  link(join(home, "docs"), join(root, "usr/share/doc/brine/docs"));
  link(join(home, "conf"), join(root, "usr/share/doc/brine/conf"));
  // A checkout's own modes would come along, and logrotate ignores a rule that its group may write.
  output("chmod", ["-R", "u=rwX,go=rX,a-s", root]);
}

function link(target, path) {
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(relative(dirname(path), target), path);
}

/** What the npm tarball holds, and a fresh install of the libraries that the lock file names. */
function copyBrine(home) {
  const [{ files }] = JSON.parse(
    output("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"], { cwd: PROJECT_DIR }),
  );
  for (const path of [...files.map(({ path }) => path), "package-lock.json"]) {
    cpSync(join(PROJECT_DIR, path), join(home, path));
  }
  output("npm", ["ci", "--prefix", home, "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd: home });

  // zeromq holds a binary for every system.
  const binaries = join(home, "node_modules/zeromq/build");
  for (const path of readdirSync(binaries, { recursive: true }).filter((path) => path.endsWith(".node"))) {
    if (!path.startsWith(`linux/${process.arch}/`) || path.includes("musl")) rmSync(join(binaries, path));
  }
}

/** For each of package.json's commands: a launcher, a man page and its completion. */
function addCommands(root) {
  const names = Object.keys(manifest.bin);
  const completions = join(root, "usr/share/bash-completion/completions");
  const completion = readProjectFile("completions/brine.bash").replace(/(?<=^complete .*-F \w+ ).*/m, names.join(" "));
  write(join(completions, "brine"), completion);
  for (const [name, script] of Object.entries(manifest.bin)) {
    const launcher = join(root, "usr/bin", name);
    write(launcher, launcherOf(script), 0o755);
    const page = manPage(name, (words) => output(launcher, [...words, "--help"]));
    write(join(root, "usr/share/man/man1", `${name}.1.gz`), gzipSync(page));
    if (name !== "brine") link(join(completions, "brine"), join(completions, name));
  }
}

/** It finds Brine from its own place, so that a package that is only unpacked runs too. */
const launcherOf = (script) => `#!/bin/sh
self=$(readlink -f "$0")
home=\${self%/usr/bin/*}${HOME}
exec "$home/node/bin/node" "$home/${script}" "$@"
`;
