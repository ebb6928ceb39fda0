// External authentication: `-a`, and the token that `-T` leaves for later commands.
import { accessSync, constants, existsSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Login } from "../client/credentials.js";
import { findEndpoint, reachMaster } from "../client/reach.js";
import { askRequestPort } from "../client/request.js";
import type { Config } from "../config/config.js";
import { accountName } from "../os/account-name.js";
import { isDict } from "../python-compat/value.js";
import { type CommandLine, expandHome } from "./command-line.js";
import { EXIT, Exit, warn } from "./exit.js";

export const LOGIN_OPTIONS = {
  eauth: ["-a, --auth <system>", "sign in through external_auth, such as pam or ldap", "--eauth", "--external-auth"],
  username: ["--username <name>", "asked for when left out"],
  password: ["--password <password>", "asked for when left out"],
  mktoken: ["-T, --make-token", "keep a token, so that later commands need no password"],
};

type LoginLine = CommandLine<keyof typeof LOGIN_OPTIONS>;

function tokenPath(config: Config): string {
  const named = config.raw.get("token_file");
  if (typeof named === "string") return expandHome(named);
  const saltDir = join(process.env.XDG_CONFIG_HOME ?? join(homedir(), ".config"), "salt");
  return join(existsSync(saltDir) ? saltDir : homedir(), "salt_token");
}

function savedToken(config: Config): string | undefined {
  const path = tokenPath(config);
  const lifetimeMs = config.salt.token_expire * 1000;
  if (!canRead(path) || statSync(path).mtimeMs + lifetimeMs < Date.now()) return undefined;
  return readFileSync(path, "utf8").trim();
}

function canRead(path: string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}

async function askForLogin(line: LoginLine, eauth: string): Promise<Login> {
  const unknown = (["username", "password"] as const).filter((name) => line.value(name) === undefined);
  const { ask } = await import("./prompt.js");
  const questions = unknown.map((name) => ({ text: `${name}: `, secret: name === "password" }));
  const answers = await ask(questions, process.stderr);
  if (answers.length < unknown.length) throw new Exit(EXIT.noReturn, "\nERROR: Authentication failed");
  const answerFor = (name: "username" | "password") => line.text(name) ?? answers[unknown.indexOf(name)] ?? "";
  return { eauth, username: answerFor("username") || accountName(), password: answerFor("password") };
}

async function makeToken(config: Config, login: Login): Promise<Login> {
  const endpoint = await reachMaster(config, () => findEndpoint(config), warn);
  const reply = await askRequestPort(endpoint, { cmd: "mk_token", ...login });
  const token = isDict(reply) ? reply.get("token") : undefined;
  if (typeof token !== "string") throw new Exit(EXIT.noPermission, "ERROR: Authentication failed");
  const { writeAtomic } = await import("../os/atomic-write.js");
  writeAtomic(tokenPath(config), token);
  return { token };
}

/** Undefined when the user's key file is to be used. */
export async function chooseLogin(line: LoginLine): Promise<Login | undefined> {
  const { config } = line;
  const eauth = line.text("eauth");
  const wantsNewLogin = eauth !== undefined && (line.flag("mktoken") || line.value("username") !== undefined);
  const hasMasterKey = eauth === undefined && canRead(join(config.salt.cachedir, `.${config.salt.user ?? "root"}_key`));
  const token = wantsNewLogin || hasMasterKey ? undefined : savedToken(config);
  if (token) return { token };
  if (eauth === undefined) return undefined;
  const login = await askForLogin(line, eauth);
  return line.flag("mktoken") ? makeToken(config, login) : login;
}
