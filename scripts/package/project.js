import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const PROJECT_DIR = fileURLToPath(new URL("../..", import.meta.url));
/** Where the package puts Brine and its Node. The swap's drop-in names files under it, so it must not move. */
export const HOME = "/opt/brine";
/** The oldest that the Node binaries run on. */
export const GLIBC = "2.28";

export const readProjectFile = (path) => readFileSync(join(PROJECT_DIR, path), "utf8");
export const manifest = JSON.parse(readProjectFile("package.json"));
export const SUMMARY = "Salt master for unmodified Salt minions";

/** A script for dpkg or rpm: the shared functions, and then `body`. */
export const maintainerScript = (body) => `${readProjectFile("packaging/maintain.sh")}\n${body}\n`;

/** Gives what the program prints. If it fails, the error holds its complaint. */
export function output(program, args, options = {}) {
  return execFileSync(program, args, { encoding: "utf8", stdio: "pipe", maxBuffer: 2 ** 26, ...options });
}

export function requireProgram(program, remedy) {
  if (spawnSync(program, ["--version"]).error) throw new Error(`${program} is not installed. ${remedy}`);
}

export function write(path, content, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}
