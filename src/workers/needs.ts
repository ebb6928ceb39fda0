import type { Config } from "../config/config.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { isDict } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import type { SaltInstall } from "./find-salt.js";

const OLDEST_MAJOR = 3006;

export const HOW_TO_GET_SALT =
  "Install Salt 3006 or later on this host and leave its salt-master service off, or name its Python in brine.salt_python.";

/** The options that only Python can honour, and the work that each stands for. */
const WORK = {
  ext_pillar: "external pillars",
  pillar_cache: "the pillar cache",
  pillar_opts: "the master's options in pillar",
  decrypt_pillar: "pillar decryption",
  fileserver_backend: "file back ends other than roots",
  master_tops: "external top data",
  external_auth: "log-ins and tokens",
  peer_run: "runners called by minions",
  reactor: "reactors",
  engines: "engines",
  schedule: "the master's schedule",
  event_return: "sending events to a returner",
  master_job_cache: "an external job cache",
  ext_job_cache: "an external job cache",
} as const;

export type SaltOption = keyof typeof WORK;

/** What this config hands to Salt. Pillar files that need Python show only when they are compiled. */
export function saltNeeds(config: Config): { option: SaltOption; work: string }[] {
  const options = Object.keys(WORK) as SaltOption[];
  return options.filter((option) => needsSalt(config, option)).map((option) => ({ option, work: WORK[option] }));
}

export function needsSalt(config: Config, option: SaltOption): boolean {
  const value = config.raw.get(option);
  if (option === "fileserver_backend" && Array.isArray(value)) return value.some((name) => name !== "roots");
  if (option === "master_job_cache" && value === "local_cache") return false;
  return pyTruthy(value);
}

export function isSupported(salt: SaltInstall | undefined): salt is SaltInstall {
  return salt !== undefined && salt.major >= OLDEST_MAJOR;
}

export function whyNoSalt(salt: SaltInstall | undefined): string {
  return salt ? `the Salt at ${salt.python} is ${salt.version}, older than ${OLDEST_MAJOR}` : "no Salt was found";
}

/** Refuses a config that needs a Salt which this host does not have, or that Salt cannot honour safely. */
export function requireSalt(config: Config, salt: SaltInstall | undefined): void {
  const logins = config.raw.get("external_auth");
  if (isDict(logins) && logins.has("pki")) {
    const message = `external_auth (${config.origin("external_auth")}) uses pki, which admits anyone who has seen a certificate`;
    throw new BrineError("EAUTH_PKI", message);
  }
  const needs = saltNeeds(config);
  if (needs.length === 0 || isSupported(salt)) return;
  const named = needs.map(({ option }) => `${option} (${config.origin(option) ?? config.file})`).join(", ");
  const verb = needs.length === 1 ? "needs" : "need";
  throw new BrineError("SALT_NEEDED", `${named} ${verb} Salt's Python, and ${whyNoSalt(salt)}`, {
    remedy: HOW_TO_GET_SALT,
  });
}
