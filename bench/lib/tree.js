// A Salt tree to measure: the sample, or the user's own. docs/benchmarks.md gives the layout.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parse } from "yaml";
import { runOrThrow } from "../../harness/processes.js";
import { tempDir } from "../../harness/site.js";
import { grainsOf, ID_PREFIX, writeSmallFiles } from "./content.js";
import { writeSampleTree } from "./sample-tree.js";

const MAX_MINIONS = 120;
/** The options that say how a tree is rendered. The others in its `master` file could point at a real master's data. */
const TREE_OPTIONS =
  /^(ext_pillar|pillar_(?!roots$)|jinja_|gpg_|decrypt_pillar|renderer|file_ignore_|master_tops$|nodegroups$|hash_type$|allow_undefined$|(module|runner|utils)_dirs$|extension_modules$)/;

function readMapping(path) {
  if (!existsSync(path)) return undefined;
  const data = parse(readFileSync(path, "utf8"), { version: "1.1", maxAliasCount: -1 }) ?? undefined;
  if (data === undefined || data.constructor === Object) return data;
  throw new Error(`${path} must hold a mapping`);
}

/** Salt would put the benchmark's `root_dir` before `extension_modules`, so that folder goes into `module_dirs`. */
function withPathsFrom(dir, { extension_modules = [], ...options }) {
  options.module_dirs = [options.module_dirs ?? [], extension_modules].flat();
  for (const name of Object.keys(options).filter((name) => name.endsWith("_dirs"))) {
    options[name] = [options[name]].flat().map((path) => resolve(dir, path));
  }
  return { ...options, gpg_keydir: resolve(dir, options.gpg_keydir ?? "gpgkeys") };
}

/** Commits the folders into a new repository, and leaves them as they are. */
async function repositoryOf(...folders) {
  const repository = tempDir();
  const identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"];
  const git = (cwd, ...args) => runOrThrow("git", [...identity, "-C", cwd, `--git-dir=${repository}`, ...args]);
  await git(repository, "init", "--quiet", "--bare", "--initial-branch=master");
  for (const folder of folders) await git(folder, "--work-tree=.", "add", "--force", "--ignore-removal", ".");
  await git(folders[0], "--work-tree=.", "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message=The tree");
  return `file://${repository}`;
}

/** `setups` holds the master's options for each way of serving the tree. */
export async function openTree(given) {
  const dir = given === undefined ? tempDir() : resolve(given);
  if (given === undefined) await writeSampleTree(dir);
  const [states, pillar] = [join(dir, "salt"), join(dir, "pillar")];
  const missing = [states, pillar].find((folder) => !existsSync(join(folder, "top.sls")));
  if (missing) throw new Error(`${join(missing, "top.sls")} does not exist; docs/benchmarks.md gives a tree's layout`);

  const named = Object.entries(readMapping(join(dir, "minions.yaml")) ?? {}).map(([id, grains]) => [id, grains ?? {}]);
  const madeUp = Array.from({ length: MAX_MINIONS }, (_, number) => [ID_PREFIX + number, grainsOf(number)]);
  const written = Object.entries(readMapping(join(dir, "master")) ?? {});
  const options = withPathsFrom(dir, Object.fromEntries(written.filter(([name]) => TREE_OPTIONS.test(name))));

  const extra = tempDir();
  const smallFiles = writeSmallFiles({
    write(path, content) {
      mkdirSync(dirname(join(extra, path)), { recursive: true });
      writeFileSync(join(extra, path), content);
    },
  });
  const withPillar = { ...options, pillar_roots: { base: [pillar] } };
  const gitfs_remotes = [await repositoryOf(states, join(extra, "files"))];
  return {
    minions: named.length > 0 ? named.slice(0, MAX_MINIONS) : madeUp,
    leftOut: written.map(([name]) => name).filter((name) => !TREE_OPTIONS.test(name)),
    smallFiles,
    setups: {
      roots: { ...withPillar, file_roots: { base: [states] } },
      gitfs: { ...withPillar, fileserver_backend: ["gitfs"], gitfs_remotes },
      git_pillar: {
        ...options,
        ext_pillar: [{ git: [`master ${await repositoryOf(pillar)}`] }, ...(options.ext_pillar ?? [])],
      },
    },
  };
}
