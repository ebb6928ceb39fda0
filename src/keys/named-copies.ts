// Salt 3008 keeps the master's pair as `<id>.pem` and `<id>.pub`, with `master.*` as links, and prefers that pair.
import type { KeyObject } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, renameSync } from "node:fs";
import { hostname } from "node:os";
import { basename, join } from "node:path";
import type { Config } from "../config/config.js";
import { flush } from "../os/atomic-write.js";
import { unlessMissing, unlessThrown } from "../util/errors.js";
import { findSalt, outputOf } from "../workers/find-salt.js";
import { readPrivateKey } from "./key-pair.js";

const ASK_ID = "import salt.config, sys; print(salt.config.master_config(sys.argv[1])['id'])";

/** The private keys that Salt 3008 may take for this master's, other than copies of `current`. */
export function namedCopies(config: Config, current?: KeyObject): string[] {
  const { pki_dir, key_pass, master_sign_key_name } = config.salt;
  const isCurrent = (path: string) => current && unlessThrown(() => readPrivateKey(path, key_pass, "").equals(current));
  const others = (unlessMissing(() => readdirSync(pki_dir)) ?? [])
    .filter((name) => name.endsWith(".pem") && !["master.pem", `${master_sign_key_name}.pem`].includes(name))
    .map((name) => join(pki_dir, name))
    .filter((path) => !isCurrent(path));
  if (others.length === 0) return [];
  const isOwnName = ownNames(config);
  return others.filter((path) => isOwnName(basename(path, ".pem")));
}

/** Without `id`, Salt derives one from the host's names. The folder may also hold keys that were made for minions. */
function ownNames(config: Config): (name: string) => boolean {
  const stem = (id: string | undefined) => id?.replace(/_master$/, "");
  if (config.salt.id !== null) return (name) => name === stem(config.salt.id ?? "");
  const ask = (python: string | undefined) => python && outputOf(python, ["-c", ASK_ID, config.file]).at(-1);
  const saltsOwn = stem(unlessThrown(() => ask(findSalt(config)?.python)));
  const host = (name: string) => name.split(".")[0]?.toLowerCase();
  return (name) => name === saltsOwn || host(name) === host(hostname());
}

/** A new place for keys that are out of use. They are kept, since a minion that was away still trusts them. */
export function replacedKeysFolder(pki_dir: string): string {
  const folder = join(pki_dir, `replaced-${new Date().toISOString().replace(/\D/g, "")}`);
  mkdirSync(folder, { mode: 0o700 });
  return folder;
}

export function moveKeyPairs(privateKeys: string[], folder: string): void {
  for (const path of privateKeys.flatMap((pem) => [pem, pem.replace(/pem$/, "pub")])) {
    if (lstatSync(path, { throwIfNoEntry: false })) renameSync(path, join(folder, basename(path)));
  }
  flush(join(folder, ".."));
}
