import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { run, runOrThrow } from "./processes.js";
import { INSTALLED_MARK, RELEASES, SALT_DIR } from "./salt-releases.js";

const LIBRARY_PINS = fileURLToPath(new URL("./salt-libraries.txt", import.meta.url));
const PIP_TIMEOUT_MS = 600_000;
/** The pinned libraries need 3.11, and 3007.1 imports modules that later Pythons dropped. */
const PYTHON_VERSION = "3.11";

export async function findPython() {
  // A distribution's own build is optimised, and starts Salt about a sixth sooner than one from pyenv.
  const names = [process.env.PYTHON, `/usr/bin/python${PYTHON_VERSION}`, `python${PYTHON_VERSION}`, "python3"];
  for (const name of names.filter(Boolean)) {
    const { stdout } = await run(name, ["-c", "import sys, ensurepip; print('%d.%d' % sys.version_info[:2])"]);
    if (stdout.trim() === PYTHON_VERSION) return name;
  }
  throw new Error(`found no Python ${PYTHON_VERSION} with venv (set PYTHON to name one)`);
}

function pipInstall(python, args) {
  const quiet = ["--quiet", "--disable-pip-version-check", "--retries", "2"];
  return runOrThrow(python, ["-m", "pip", "install", ...quiet, "--no-deps", ...args], { timeoutMs: PIP_TIMEOUT_MS });
}

/** A folder is whole when its mark, written last, names the same content in the same place. */
function folder(path, content) {
  const mark = join(path, INSTALLED_MARK);
  const wanted = createHash("sha256").update(content).digest("hex");
  return {
    path,
    whole: existsSync(mark) && readFileSync(mark, "utf8") === wanted,
    async fill(install) {
      rmSync(path, { recursive: true, force: true });
      await install();
      writeFileSync(mark, wanted);
    },
  };
}

/**
 * Gives each release a virtual environment that holds only Salt, and all of them one folder of libraries. Salt's own
 * lists of requirements do not serve: that of 3007.1 is empty, and the others pull in far more than a test needs.
 */
export async function installSalt({ dir = SALT_DIR, releases: wanted = RELEASES, report = console.log } = {}) {
  mkdirSync(dir, { recursive: true });
  const place = realpathSync(dir);
  const libraries = folder(join(place, "libraries"), readFileSync(LIBRARY_PINS));
  const releases = wanted.map((release) => ({ release, ...folder(join(place, release), join(place, release)) }));
  if ([libraries, ...releases].every(({ whole }) => whole)) return;

  const python = await findPython();
  report(`Installing Salt ${wanted.join(", ")} into ${dir}. This happens once and takes a few minutes.`);
  const installRelease = async ({ release, path }) => {
    await runOrThrow(python, ["-m", "venv", path]);
    const ownPython = join(path, "bin/python");
    await pipInstall(ownPython, [`salt==${release}`]);
    writeFileSync(join(path, `lib/python${PYTHON_VERSION}/site-packages/shared-libraries.pth`), `${libraries.path}\n`);
  };
  const installLibraries = () => pipInstall(python, ["--target", libraries.path, "-r", LIBRARY_PINS]);
  const outcomes = await Promise.allSettled([
    libraries.whole || libraries.fill(installLibraries),
    ...releases.map((release) => release.whole || release.fill(() => installRelease(release))),
  ]);
  const failure = outcomes.find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
}
