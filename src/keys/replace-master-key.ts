import type { KeyObject } from "node:crypto";
import { existsSync, lchownSync, mkdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import type { EventBus } from "../events/bus.js";
import type { BusEvent } from "../events/frames.js";
import { attempting, type Logger } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { systemUsers } from "../os/users.js";
import { type Owner, readPrivateKey, writeKeyPair } from "./key-pair.js";
import { moveKeyPairs, namedCopies, replacedKeysFolder } from "./named-copies.js";

/** Who must own a key in `pki_dir` for the master to read it. Makes the folder if it is missing. */
export async function keyOwner({ salt: { user, pki_dir } }: Config): Promise<Owner> {
  const account = user ? (await systemUsers([user])).get(user) : undefined;
  mkdirSync(dirname(pki_dir), { recursive: true, mode: 0o755 });
  if (mkdirSync(pki_dir, { recursive: true, mode: 0o700 }) && account && process.geteuid?.() === 0) {
    lchownSync(pki_dir, account.uid, account.gid);
  }
  return account ?? statSync(pki_dir);
}

/** Makes `key` the one that Brine and every release of Salt start with. Gives the folder of the old keys, if any. */
export async function replaceMasterKey(config: Config, key: KeyObject): Promise<string | undefined> {
  const { pki_dir, key_pass } = config.salt;
  const owner = await keyOwner(config);
  const copies = namedCopies(config);
  const own = ["master.pem", "master.pub"].filter((name) => existsSync(join(pki_dir, name)));
  const folder = copies.length + own.length > 0 ? replacedKeysFolder(pki_dir) : undefined;
  if (folder) {
    for (const name of own) {
      writeAtomic(join(folder, name), readFileSync(join(pki_dir, name)), { mode: 0o400, durable: true });
    }
  }
  // In this order, there is a usable key at every moment, and the command can be run again.
  writeKeyPair(pki_dir, "master", key, key_pass, owner);
  if (folder) moveKeyPairs(copies, folder);
  return folder;
}

interface Parts {
  config: Config;
  log: Logger;
  bus: EventBus;
  masterKey: { privateKey: KeyObject };
}

/**
 * For a `master.pem` that was replaced by other means, beside the old `<id>.pem` that Salt would go back to. The old one
 * is moved only once a minion has accepted the new: until then, the fleet may be trusting Salt's.
 */
export function retireNamedCopies({ config, log, bus, masterKey }: Parts): void {
  const { pki_dir, key_pass } = config.salt;
  const stale = namedCopies(config, masterKey.privateKey);
  if (stale.length === 0) return;
  log.warn(
    { paths: stale },
    "Salt 3008 would use another key than master.pem; it is moved aside once a minion returns",
  );
  const retire = () => {
    // The key may have been replaced again since the start.
    if (!readPrivateKey(join(pki_dir, "master.pem"), key_pass, "key_pass").equals(masterKey.privateKey)) return;
    const folder = replacedKeysFolder(pki_dir);
    moveKeyPairs(stale, folder);
    log.warn({ folder }, "moved an old master key aside, so that Salt would start with master.pem too");
  };
  const onEvent = ({ sender }: BusEvent) => {
    if (sender === undefined) return;
    bus.off("event", onEvent);
    attempting(log, "could not move an old master key aside; Salt 3008 would start with it")(retire, { paths: stale });
  };
  bus.on("event", onEvent);
}
