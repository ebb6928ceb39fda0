import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { Algorithms } from "../../auth/algorithms.js";
import type { Config } from "../../config/config.js";
import { requireSupportedOptions, reviewOptions } from "../../config/review.js";
import { askMaster } from "../../control/client.js";
import { checkKeyFolders } from "../../keys/folder-identity.js";
import { findMasterKey, readOwnKey } from "../../keys/master-key.js";
import { parsePublicKey } from "../../keys/pem.js";
import { accountToBecome, become, currentUser, MASTER_FOLDERS, requireWritable } from "../../master/process/account.js";
import { findOtherMaster } from "../../master/process/sock-dir-lock.js";
import { logThreshold } from "../../observability/logging.js";
import { judgeLimitForFleet } from "../../observability/process-figures.js";
import { systemdUnitOf } from "../../os/processes.js";
import { checkRoots } from "../../roots/check.js";
import { diagnose, noteHolders } from "../../transport/bind/diagnosis.js";
import type { Endpoint } from "../../transport/bind/endpoints.js";
import { endpointsOf, requireUsablePort } from "../../transport/bind/endpoints.js";
import { BrineError, errorMessage } from "../../util/errors.js";
import { bareHost, hostAndPort } from "../../util/hosts.js";
import { visible } from "../../util/visible-text.js";
import { newPrivateKey } from "../../wire/algorithms.js";
import { saltDialect } from "../../workers/dialect.js";
import { findSalt } from "../../workers/find-salt.js";
import { followSalt } from "../../workers/installed-salt.js";
import { requireSalt } from "../../workers/needs.js";
import { BRINE_UNIT, SALT_UNIT } from "./swap/systemd.js";

const NAME_COLUMN = 18;
const MAX_NAMED_KEYS = 5;

/** A master whose hold on the ports and on sock_dir is no fault. */
interface RunningMaster {
  name: string;
  ports: number[];
}

function print(state: "ok" | "warn" | "FAIL", name: string, detail: string): void {
  if (state === "FAIL") process.exitCode = 1;
  console.log(`${state.padEnd(5)} ${name.padEnd(NAME_COLUMN)} ${visible(detail)}`);
}

/** Runs a check that throws what the master would at its start, and prints that as a failure. */
async function attempt<T>(name: string, run: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return await run();
  } catch (error) {
    const known = error instanceof BrineError ? error : undefined;
    print("FAIL", name, known ? `${known.message} [${known.code}]` : errorMessage(error));
    if (known?.remedy) console.log(`${" ".repeat(NAME_COLUMN + 7)}${visible(known.remedy)}`);
    return undefined;
  }
}

/** The same, for a check that returns one line when it passes. */
const step = (name: string, run: () => string | Promise<string>) =>
  attempt(name, async () => print("ok", name, await run()));

/**
 * Checks all that a start needs, as the user that the master would run as. Any failure sets the exit code.
 * With `forSwap`, the unit that runs a master is about to be stopped, so what it holds counts as free.
 */
export async function check(loadConfig: () => Config, forSwap: boolean): Promise<void> {
  const written = await attempt("config", loadConfig);
  if (!written) return;
  await checkOptions(written);
  await step("folders", () => checkMissingFolders(written));
  const running = await (forSwap ? masterInUnit(written) : runningBrine(written));
  if (!running) await step("sock_dir", () => checkSockDir(written));
  await step("user", () => checkUser(written));
  const config = (await attempt("salt", () => checkSalt(written))) ?? written;
  await step("keys", () => checkMasterKeys(config));
  await attempt("minion keys", () => checkFleet(config));
  await step("roots", () => checkRoots(config));
  for (const endpoint of Object.values(endpointsOf(config)))
    await step(endpoint.option, () => checkPort(endpoint, running));
}

async function runningBrine(config: Config): Promise<RunningMaster | undefined> {
  const status = await askMaster<{ pid: number; ports: Record<string, string> }>(config, "status").catch(() => {});
  if (!status) return undefined;
  const ports = Object.values(status.ports).map((address) => Number(address.split(":").at(-1)));
  return { name: `this config's master (pid ${status.pid})`, ports };
}

async function masterInUnit(config: Config): Promise<RunningMaster | undefined> {
  const holders = await noteHolders(config);
  for (const unit of [SALT_UNIT, BRINE_UNIT]) {
    const held = holders.filter(({ owner }) => systemdUnitOf(owner.cgroup) === unit);
    if (held.length > 0) return { name: unit, ports: held.map(({ endpoint }) => endpoint.port) };
  }
  return undefined;
}

async function checkOptions(config: Config): Promise<void> {
  const review = reviewOptions(config);
  await step("config", () => {
    requireSupportedOptions(review);
    for (const option of ["log_level", "log_level_logfile"] as const) logThreshold(config, option);
    return config.file;
  });
  for (const warning of review.warnings) print("warn", "config", warning);
  const listed = { "handed to Salt": review.handed, "without effect in Brine": review.withoutEffect };
  for (const [fate, options] of Object.entries(listed)) {
    if (options.length > 0) print("ok", "config", `${fate}: ${options.map(({ option }) => option).join(", ")}`);
  }
}

/** The master makes missing folders before it gives up root. */
function checkMissingFolders(config: Config): string {
  const missing = MASTER_FOLDERS.filter((option) => !existsSync(config.salt[option]));
  for (const option of missing) requireWritable(config, option, nearestFolder(config.salt[option]));
  const { pidfile } = config.salt;
  if (!existsSync(pidfile)) requireWritable(config, "pidfile", nearestFolder(pidfile));
  return missing.length === 0 ? `${MASTER_FOLDERS.join(", ")} exist` : `${missing.join(", ")} will be made`;
}

function nearestFolder(path: string): string {
  return existsSync(path) ? path : nearestFolder(dirname(path));
}

async function checkSockDir(config: Config): Promise<string> {
  const obstacle = await findOtherMaster(config);
  if (obstacle) throw obstacle.error;
  return `no master uses ${config.salt.sock_dir}`;
}

async function checkUser(config: Config): Promise<string> {
  const existing = MASTER_FOLDERS.filter((option) => existsSync(config.salt[option]));
  const account = accountToBecome(config);
  if (account) {
    await noteHolders(config);
    become(account);
  }
  for (const option of existing) requireWritable(config, option);
  return `the master will run as ${currentUser()}`;
}

/** Gives the config as the master will see it, with the installed Salt's defaults. */
function checkSalt(written: Config): Config {
  const salt = findSalt(written);
  const config = followSalt(written, salt, { remember: false, warn: (text) => print("warn", "salt", text) });
  requireSalt(config, salt);
  print("ok", "salt", salt ? `${salt.version}, at ${salt.python}` : "none in use, and the config needs none");
  return config;
}

function checkMasterKeys(config: Config): string {
  const key = findMasterKey(config);
  const { key_type, keysize, pki_dir, master_sign_pubkey, master_use_pubkey_signature, master_sign_key_name } =
    config.salt;
  const signingKey = join(pki_dir, `${master_sign_key_name}.pem`);
  if (master_sign_pubkey && master_use_pubkey_signature) {
    const signature = join(pki_dir, config.salt.master_pubkey_signature);
    if (!existsSync(signature)) throw new Error(`master_use_pubkey_signature is on, but ${signature} is missing`);
  } else if (master_sign_pubkey && existsSync(signingKey)) {
    readOwnKey(config, signingKey, "signing_key_pass");
  }
  const dialect = saltDialect(config, findSalt(config));
  const trialKey = key ?? newPrivateKey(key_type, keysize);
  const { signing, encryption, cipher, warnings } = new Algorithms(config, dialect, trialKey);
  print("ok", "algorithms", `tried ${[...signing, ...encryption, cipher].join(", ")}`);
  for (const warning of warnings) print("warn", "algorithms", warning);
  if (!key) return `a new master key will be made in ${pki_dir}`;
  const bits = key.asymmetricKeyDetails?.modulusLength;
  return `the master's key is ${bits ? `RSA, of ${bits} bits` : key_type}`;
}

function checkFleet(config: Config): void {
  const folders = checkKeyFolders(config.salt);
  const accepted = folders.list("accepted");
  const broken = accepted.filter((id) => !parsePublicKey(folders.read("accepted", id) ?? ""));
  print("ok", "minion keys", `${accepted.length} accepted, ${folders.list("pending").length} pending`);
  if (broken.length > 0) {
    const named = broken.slice(0, MAX_NAMED_KEYS).join(", ");
    print("warn", "minion keys", `${broken.length} accepted but not a usable public key, such as: ${named}`);
  }
  const { ok, fatal, detail } = judgeLimitForFleet(accepted.length);
  print(ok ? "ok" : fatal ? "FAIL" : "warn", "descriptors", detail);
}

/** Binds the port and closes it at once, so that a failure is explained from the real error. */
async function checkPort(endpoint: Endpoint, running: RunningMaster | undefined): Promise<string> {
  requireUsablePort(endpoint);
  const address = hostAndPort(endpoint.host, endpoint.port);
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen({ host: bareHost(endpoint.host), port: endpoint.port }), "listening");
    return `${address} is free`;
  } catch (error) {
    const obstacle = await diagnose(endpoint, error);
    if (!running?.ports.includes(endpoint.port)) throw obstacle.error;
    return `${address} is held by ${running.name}`;
  } finally {
    server.close();
  }
}
