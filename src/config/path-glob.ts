import { lstatSync, opendirSync } from "node:fs";
import { globMatches, hasWildcard } from "../python-compat/glob.js";
import { unlessMissing } from "../util/errors.js";

interface FolderReader {
  /** In the file system's own order. */
  list(folder: string): string[];
  exists(path: string): boolean;
}

const DIRECT: FolderReader = { list, exists: (path) => unlessMissing(() => lstatSync(path)) !== undefined };

/**
 * Python's `glob.glob`: existing paths in the order that the file system lists them, which decides the precedence of
 * roots. A wildcard does not match a leading dot, so editors' swap and lock files are passed over.
 */
export function expandGlob(pattern: string, reader = DIRECT): string[] {
  let prefixes = [""];
  for (const part of pattern.split("/")) {
    const namesIn = (folder: string) =>
      reader
        .list(folder || ".")
        .filter((name) => globMatches(part, name) && (part.startsWith(".") || !name.startsWith(".")));
    prefixes = prefixes.flatMap((prefix) =>
      (hasWildcard(part) ? namesIn(prefix) : [part]).map((name) => `${prefix}${name}/`),
    );
  }
  return prefixes.map((prefix) => prefix.slice(0, -1)).filter((path) => reader.exists(path));
}

function list(path: string): string[] {
  // Not readdirSync, which sorts.
  const folder = unlessMissing(() => opendirSync(path));
  const names: string[] = [];
  for (let entry = folder?.readSync(); entry; entry = folder?.readSync()) names.push(entry.name);
  folder?.closeSync();
  return names;
}
