import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const PROJECT_DIR = fileURLToPath(new URL("..", import.meta.url));
export const SALT_DIR = join(PROJECT_DIR, ".cache/salt");

/** 3007.1 speaks protocol 2 and is the release whose publisher stalls. The others are the newest of their lines. */
export const RELEASES = ["3006.30", "3007.1", "3007.17", "3008.7"];
export const NEWEST = "3008.7";

/** The full name of a release: "3007" means the newest 3007. */
export function releaseNamed(name) {
  const release = RELEASES.findLast((release) => release === name || release.startsWith(`${name}.`));
  if (release === undefined) throw new Error(`Salt ${name} is not one of ${RELEASES.join(", ")}`);
  return release;
}

/** The path of `python`, `salt`, `salt-master` and so on in an installed release. */
export function saltProgram(release, name) {
  return join(SALT_DIR, releaseNamed(release), "bin", name);
}

export const INSTALLED_MARK = ".installed";
export const saltInstalled = ["libraries", ...RELEASES].every((name) =>
  existsSync(join(SALT_DIR, name, INSTALLED_MARK)),
);

/** For `t.test(name, { skip: withoutSalt }, ...)`. Under CI=true a missing Salt is no reason to skip. */
export const withoutSalt = process.env.BRINE_TEST_QUICK
  ? "a quick run uses no Salt"
  : !saltInstalled && process.env.CI !== "true" && "Salt is not installed: `npm test` installs it";

/** The command and arguments that run one of Brine's programs from the build. */
export function brineProgram(name) {
  return [process.execPath, join(PROJECT_DIR, "dist/bin", `${name}.js`)];
}
