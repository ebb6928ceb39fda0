// The Node that the packages carry.
import { cpSync, existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { HOME, output, requireProgram } from "./project.js";

const LTS_LINE = 24;

/** Installs the newest release of the line from conda-forge, whose builds run on old distributions too. */
export function fetchNode(dir) {
  requireProgram("micromamba", "It fetches Node. Without it, give an unpacked release of Node with --node.");
  const channel = ["--override-channels", "--channel", "conda-forge"];
  // OpenSSL would otherwise look for its config and modules in this temporary folder, which anyone can make.
  const place = ["--prefix", dir, "--relocate-prefix", `${HOME}/node`];
  output("micromamba", ["create", "--yes", "--quiet", ...place, ...channel, `nodejs=${LTS_LINE}`]);
  return dir;
}

/** Copies the binary, the libraries that it loads from its own folder, and their licences. */
export function copyNode(dir, target) {
  const source = realpathSync(dir);
  const node = join(source, "bin/node");
  const [version, lts] = JSON.parse(output(node, ["-p", "JSON.stringify([process.version, process.release.lts])"]));
  if (!lts) throw new Error(`Node ${version} is no LTS release`);
  const loaded = [...output("ldd", [node]).matchAll(/=> (\/.*) \(0x/g)].map(([, path]) => path);
  const foreign = loaded.filter((path) => !path.startsWith(`${source}/`));
  const unusual = foreign.find((path) => !/^lib(?:c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so/.test(basename(path)));
  if (unusual) throw new Error(`${node} needs ${unusual}, which other hosts may lack`);

  const libraries = loaded.filter((path) => !foreign.includes(path));
  cpSync(node, join(target, "bin/node"), { dereference: true });
  for (const path of libraries) cpSync(realpathSync(path), join(target, "lib", basename(path)));
  const files = [node, ...libraries].map((path) => relative(source, realpathSync(path)));
  for (const [name, path] of licencesOf(source, files)) {
    cpSync(path, join(target, "licenses", name), { recursive: true, dereference: true });
  }
}

function licencesOf(source, files) {
  const records = join(source, "conda-meta");
  if (!existsSync(records)) return [["node", join(source, "LICENSE")]];
  return readdirSync(records)
    .filter((name) => name.endsWith(".json"))
    .map((name) => JSON.parse(readFileSync(join(records, name), "utf8")))
    .filter((record) => record.files.some((file) => files.includes(file)))
    .flatMap(({ name, version, extracted_package_dir: dir }) =>
      // SQLite is in the public domain, and has neither.
      [join(dir, "info/licenses"), join(dir, "share/licenses")]
        .filter((path) => existsSync(path))
        .map((path) => [`${name}-${version}`, path]),
    );
}
