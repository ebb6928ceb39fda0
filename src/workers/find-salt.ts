import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { basename, delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { BrineError, errorCode, errorMessage } from "../util/errors.js";

export interface SaltInstall {
  readonly python: string;
  /** The folder of the `salt` package. */
  readonly library: string;
  readonly version: string;
  readonly major: number;
  readonly minor: number;
}

const ONEDIR_PYTHON = "/opt/saltstack/salt/bin/python3";
const COMMANDS = ["salt-master", "salt-run", "salt", "salt-call", "salt-minion"];
const UNREADABLE = ["EACCES", "EIO", "ESTALE", "ETIMEDOUT"];
const ASK_TIMEOUT_MS = 20_000;
const ASK = "import salt.version as v, os; print(v.__version__); print(os.path.dirname(v.__file__))";

/** The Salt on this host. Throws if the site names an interpreter that has none. */
export function findSalt(config: { brine: { salt_python: string | false | null } }): SaltInstall | undefined {
  const fromEnvironment = process.env.BRINE_SALT_PYTHON;
  const chosen = fromEnvironment || config.brine.salt_python;
  if (chosen === false || chosen === "none") return undefined;
  if (chosen) return chosenInstall(chosen, fromEnvironment ? "BRINE_SALT_PYTHON" : "brine.salt_python");

  const pythons = [ONEDIR_PYTHON, ...COMMANDS.map(interpreterOf)];
  for (const python of new Set(pythons)) {
    if (python === undefined || !existsSync(python)) continue;
    try {
      return inspect(python);
    } catch (cause) {
      // Taken for no Salt, it would change the layout of the caches without a word.
      if (UNREADABLE.includes(errorCode(cause) ?? "")) {
        const message = `cannot read the Salt at ${python}: ${errorMessage(cause)}`;
        throw new BrineError("SALT_PYTHON_UNUSABLE", message, { cause });
      }
      // What a removed Salt left behind. If the config needs Salt, the refusal says that none was found.
    }
  }
  return undefined;
}

function chosenInstall(python: string, option: string): SaltInstall {
  try {
    return inspect(python.includes("/") ? resolve(python) : (onPath(python) ?? python));
  } catch (cause) {
    throw new BrineError("SALT_PYTHON_UNUSABLE", `${option} is ${python}, which has no Salt: ${errorMessage(cause)}`, {
      remedy: `Name the Python that Salt is installed in, such as ${ONEDIR_PYTHON}, or "none" to run without Salt.`,
      cause,
    });
  }
}

function onPath(command: string): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter).filter((folder) => isAbsolute(folder));
  return folders.map((folder) => join(folder, command)).find((path) => existsSync(path));
}

/** The Python that one of Salt's commands runs in. */
function interpreterOf(command: string): string | undefined {
  const link = onPath(command);
  if (link === undefined) return undefined;
  const script = realpathSync(link);
  const [firstLine = ""] = readFileSync(script, "utf8").split("\n", 1);
  const named = /^#!\s*(?:\S*\/env\s+)?(\S*python[\d.]*)(?:\s|$)/.exec(firstLine)?.[1];
  if (named !== undefined) return isAbsolute(named) ? named : onPath(named);
  // A onedir's commands, and pip's under a long path, are shell scripts that run the Python next to them.
  return ["bin/python3", "python3"].map((path) => join(dirname(script), path)).find((path) => existsSync(path));
}

function inspect(python: string): SaltInstall {
  const [version = "", library = ""] = readFromFiles(python) ?? outputOf(python, ["-c", ASK]).slice(-2);
  const [, major, minor] = /^(\d{4})(?:\.(\d+))?/.exec(version) ?? [];
  if (major === undefined) throw new Error(`it reports the version ${JSON.stringify(version)}`);
  return { python, library, version, major: Number(major), minor: Number(minor ?? 0) };
}

/** A onedir or a virtual environment tells without the cost of starting Python. */
function readFromFiles(python: string): [version: string, library: string] | undefined {
  const lib = join(dirname(python), "..", "lib");
  if (!existsSync(python) || !basename(python).startsWith("python") || !existsSync(lib)) return undefined;
  const [only, ...others] = readdirSync(lib).filter((name) => /^python3\.\d+$/.test(name));
  if (only === undefined || others.length > 0) return undefined;
  const library = join(lib, only, "site-packages", "salt");
  const versionFile = join(library, "_version.txt");
  return existsSync(versionFile) ? [readFileSync(versionFile, "utf8").trim(), library] : undefined;
}

/** The lines that Python prints. A site's own start-up code may have added some in front. */
export function outputOf(python: string, args: string[]): string[] {
  // In another folder, `-c` could import a stray `salt` from it.
  const run = spawnSync(python, args, { cwd: "/", encoding: "utf8", timeout: ASK_TIMEOUT_MS, killSignal: "SIGKILL" });
  if (run.error) throw run.error;
  if (run.status !== 0) throw new Error(run.stderr.trim().split("\n").at(-1) || `it ended with status ${run.status}`);
  return run.stdout.trim().split("\n");
}
