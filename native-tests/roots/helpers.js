import { existsSync, mkdirSync, renameSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { toPlain } from "../../dist/python-compat/value.js";
import { withoutNamespaces } from "../health/helpers.js";
import { brineProgram, eventually, run, runOrThrow } from "../support/index.js";

const FUSE = fileURLToPath(new URL("fuse.js", import.meta.url));

export const withoutFuse = withoutNamespaces || (!existsSync("/dev/fuse") && "there is no /dev/fuse");

/** A mount namespace that lasts as long as the site, for its master to run in. */
export async function privateMounts(site) {
  const holder = site.spawn("unshare", ["-m", "sh", "-c", "echo ready; exec sleep 900"]);
  await holder.waitForOutput(/ready/);
  const enter = ["-m", "-t", String(holder.pid)];
  return {
    wrapper: ["nsenter", ...enter],
    run: (...command) => runOrThrow("nsenter", [...enter, ...command]),
    check: () =>
      run("nsenter", [...enter, ...brineProgram("brine-master"), "-c", site.configDir, "check"], {
        env: { BRINE_SALT_PYTHON: "none" },
      }),
    /** Mounts the site's folder `backing` at `point`, and resolves with a function that sets the mode of fuse.js. */
    async fuse(backing, point) {
      const modeFile = site.path(`${backing}.mode`);
      const setMode = (mode) => renameSync(site.write("next.mode", mode), modeFile);
      setMode("ok");
      mkdirSync(site.path(point), { recursive: true });
      const args = [process.execPath, FUSE, site.path(backing), site.path(point), modeFile];
      await site.spawn("nsenter", [...enter, ...args]).waitForOutput(/mounted/);
      return setMode;
    },
  };
}

export function writeAll(site, files) {
  for (const [path, content] of Object.entries(files)) site.write(path, content);
}

/** What a minion gets, with "failed" where the master gives no answer that could be taken for data. */
export function asking(minion) {
  const ask = (cmd, load) => minion.ask({ cmd, saltenv: "base", ...load }).catch(failed);
  const failed = (error) => {
    if (/Some exception handling minion payload/.test(error.message)) return "failed";
    throw error;
  };
  return {
    list: (load) => ask("_file_list", load),
    hash: (path, load) => ask("_file_hash", { path, ...load }),
    read: (path, load) => ask("_serve_file", { path, loc: 0, ...load }).then((reply) => reply.data ?? reply),
    pillar: async (load) => toPlain(await minion.pillar(load)),
  };
}

/** Waits until the health port's line on the roots matches. */
export function rootsLine(site, pattern) {
  const matching = async () => {
    const line = /^.{3} roots: .*/m.exec((await site.health("/readyz?verbose")).body)[0];
    if (!pattern.test(line)) throw new Error(line);
    return line;
  };
  return eventually(matching, { what: `the roots check to match ${pattern}` });
}
