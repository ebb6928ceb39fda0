// A Salt tree to measure: the sample, or the user's own. docs/benchmarks.md gives the layout.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parse } from "yaml";
import { runOrThrow } from "../../harness/processes.js";
import { tempDir } from "../../harness/site.js";
import { grainsOf, ID_PREFIX, writeSmallFiles } from "./content.js";
import { writeSampleTree } from "./sample-tree.js";

const MAX_MINIONS = 120;
const SEE_LAYOUT = "docs/benchmarks.md gives a tree's layout";
/** The options that say how a tree is rendered. The others in its `master` file could point at a real master's data. */
const TREE_OPTIONS =
  /^(ext_pillar|pillar_|jinja_|gpg_|decrypt_pillar|renderer|file_ignore_|master_tops$|top_file_merging_strategy$|env_order$|default_top$|nodegroups$|hash_type$|allow_undefined$|(module|runner|utils)_dirs$|extension_modules$)/;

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

/** The folders of each environment, from the option or else the usual one. */
function rootsIn(dir, written, usual) {
  const environments = Object.entries(written ?? { base: [usual] });
  const roots = environments.map(([name, folders]) => [name, [folders].flat().map((folder) => resolve(dir, folder))]);
  const folders = roots.flatMap(([, folders]) => folders);
  const missing = folders.find((folder) => !existsSync(folder));
  if (missing) throw new Error(`${missing} does not exist; ${SEE_LAYOUT}`);
  if (folders.some((folder) => existsSync(join(folder, "top.sls")))) return Object.fromEntries(roots);
  throw new Error(`there is no top.sls in ${folders.join(" or ")}; ${SEE_LAYOUT}`);
}

const branchOf = (environment) => (environment === "base" ? "master" : environment);

/** Commits each environment as a branch of a new repository, and leaves the folders as they are. */
async function repositoryOf(roots) {
  const repository = tempDir();
  const identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"];
  const git = (cwd, ...args) => runOrThrow("git", [...identity, "-C", cwd, `--git-dir=${repository}`, ...args]);
  await git(repository, "init", "--quiet", "--bare", "--initial-branch=master");
  for (const [environment, folders] of Object.entries(roots)) {
    await git(repository, "read-tree", "--empty");
    // Salt takes a file from the first folder that has it.
    for (const folder of folders.toReversed()) {
      await git(folder, "--work-tree=.", "add", "--force", "--ignore-removal", ".");
    }
    const tree = (await git(repository, "write-tree")).stdout.trim();
    const commit = (await git(repository, "commit-tree", "--no-gpg-sign", "-m", "The tree", tree)).stdout.trim();
    await git(repository, "update-ref", `refs/heads/${branchOf(environment)}`, commit);
  }
  return `file://${repository}`;
}

/** `setups` holds the master's options for each way of serving the tree. */
export async function openTree(given) {
  const dir = given === undefined ? tempDir() : resolve(given);
  if (given === undefined) await writeSampleTree(dir);
  const { file_roots, pillar_roots, ...rest } = readMapping(join(dir, "master")) ?? {};
  const [states, pillar] = [rootsIn(dir, file_roots, "salt"), rootsIn(dir, pillar_roots, "pillar")];

  const named = Object.entries(readMapping(join(dir, "minions.yaml")) ?? {}).map(([id, grains]) => [id, grains ?? {}]);
  const madeUp = Array.from({ length: MAX_MINIONS }, (_, number) => [ID_PREFIX + number, grainsOf(number)]);
  const written = Object.entries(rest);
  const options = withPathsFrom(dir, Object.fromEntries(written.filter(([name]) => TREE_OPTIONS.test(name))));

  const extra = tempDir();
  const smallFiles = writeSmallFiles({
    write(path, content) {
      mkdirSync(dirname(join(extra, path)), { recursive: true });
      writeFileSync(join(extra, path), content);
    },
  });
  const withPillar = { ...options, pillar_roots: pillar };
  const gitfs_remotes = [await repositoryOf({ ...states, base: [join(extra, "files"), ...(states.base ?? [])] })];
  const pillarRemote = await repositoryOf(pillar);
  const git = Object.keys(pillar).map((environment) => `${branchOf(environment)} ${pillarRemote}`);
  return {
    minions: named.length > 0 ? named.slice(0, MAX_MINIONS) : madeUp,
    leftOut: written.map(([name]) => name).filter((name) => !TREE_OPTIONS.test(name)),
    smallFiles,
    setups: {
      roots: { ...withPillar, file_roots: states },
      gitfs: { ...withPillar, fileserver_backend: ["gitfs"], gitfs_remotes },
      git_pillar: { ...options, ext_pillar: [{ git }, ...(options.ext_pillar ?? [])] },
    },
  };
}
