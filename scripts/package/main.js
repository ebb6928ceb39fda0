// npm run package: builds the .deb and the .rpm for this machine's architecture. docs/install.md has the options.
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { buildDeb } from "./deb.js";
import { fetchNode } from "./node.js";
import { manifest, PROJECT_DIR, requireProgram } from "./project.js";
import { buildRpm } from "./rpm.js";
import { buildTree } from "./tree.js";

const FORMATS = {
  deb: { build: buildDeb, program: "dpkg-deb", from: "dpkg" },
  rpm: { build: buildRpm, program: "rpmbuild", from: "rpm or rpm-build" },
};

function parseRelease(text) {
  if (/^\d[a-z\d.]*$/i.test(text)) return text;
  throw new InvalidArgumentError("It starts with a digit, and has only letters, digits and dots.");
}

const options = new Command("npm run package --")
  .addOption(new Option("--format <format>", "build only this one").choices(Object.keys(FORMATS)))
  .option("--node <dir>", "an unpacked release of Node to carry (default: fetched with micromamba)")
  .option("--release <number>", "the package's revision", parseRelease, "1")
  .option("--out <dir>", "where the packages go", join(PROJECT_DIR, "build"))
  .parse()
  .opts();

// The master's user must be able to read what root installs.
process.umask(0o022);
const work = mkdtempSync(join(tmpdir(), "brine-package-"));
try {
  const formats = Object.entries(FORMATS).filter(([name]) => name === (options.format ?? name));
  for (const [name, { program, from }] of formats) {
    requireProgram(program, `The .${name} needs it: install ${from}, or choose the other package with --format.`);
  }
  const root = join(work, "root");
  buildTree(root, options.node ? resolve(options.node) : fetchNode(join(work, "node")));
  const out = resolve(options.out);
  mkdirSync(out, { recursive: true });
  // A hyphen would end the version. A tilde makes a prerelease sort before its release.
  const version = manifest.version.replaceAll("-", "~");
  for (const [, { build }] of formats) console.log(build({ root, work, out, version, release: options.release }));
} catch (error) {
  console.error(`The packages were not built: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(work, { recursive: true, force: true });
}
