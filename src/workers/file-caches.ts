import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { errorCode } from "../util/errors.js";

/**
 * Salt's reactor and runners keep lists by environment, and hashes by a file's name and time. After a change of
 * `file_roots` both may describe another root's files. Folders and locks stay, since Salt may be using them.
 */
export async function clearSaltFileCaches(cachedir: string): Promise<void> {
  await removeFiles(join(cachedir, "file_lists/roots"), /\.p$/);
  await removeFiles(join(cachedir, "roots/hash"), /\.hash\.\w+$/);
}

async function removeFiles(folder: string, names: RegExp): Promise<void> {
  const entries = await readdir(folder, { withFileTypes: true }).catch((error) => {
    if (errorCode(error) === "ENOENT") return [];
    throw error;
  });
  for (const entry of entries) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) await removeFiles(path, names);
    else if (names.test(entry.name)) await rm(path, { force: true });
  }
}
