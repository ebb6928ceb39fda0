import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { unlessMissing } from "../util/errors.js";
import type { SaltInstall } from "./find-salt.js";

/** The defaults that differ between Salt's releases. */
export interface SaltDialect {
  readonly minimumAuthVersion: number;
  /** Since 3008.7 a master refuses a minion whose algorithms are not its own. */
  readonly minionsChooseAlgorithms: boolean;
  /** How events are framed towards listeners. */
  readonly eventFraming: "bare" | "length";
  readonly cacheLayout: "per-minion" | "banks";
}

/** What the site set, else what the installed Salt does, else what 3008 does. */
export function saltDialect(config: Config, salt: SaltInstall | undefined): SaltDialect {
  const older = salt && salt.major < 3008 ? salt : undefined;
  return {
    minimumAuthVersion: config.salt.minimum_auth_version ?? (older && admitsProtocol2(older) ? 2 : 3),
    minionsChooseAlgorithms: salt !== undefined && source(salt, "crypt.py")?.includes("KEX_ALGORITHMS") === false,
    eventFraming: config.brine.event_framing ?? (older && expectsLength(older) ? "length" : "bare"),
    cacheLayout: config.brine.cache_layout ?? (older ? "per-minion" : "banks"),
  };
}

/** `minimum_auth_version` came with 3006.17 and 3007.9. Distributions add it to older numbers, so the source decides. */
function admitsProtocol2(salt: SaltInstall): boolean {
  if (salt.minor >= (salt.major === 3007 ? 9 : 17)) return false;
  return !source(salt, "config/__init__.py")?.includes('"minimum_auth_version": 3');
}

/** No changelog says which 3006 release began to expect a length. Listeners of 3007 use another client, without one. */
function expectsLength(salt: SaltInstall): boolean {
  return salt.major === 3006 && source(salt, "transport/frame.py")?.includes('struct.pack(">I"') === true;
}

function source(salt: SaltInstall, path: string): Buffer | undefined {
  return unlessMissing(() => readFileSync(join(salt.library, path)));
}
