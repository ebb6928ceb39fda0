import type { Grant } from "../acl/grants.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import type { ClearRequest, MinionRequest } from "../transport/request/request.js";
import { errorMessage } from "../util/errors.js";
import { type Packable, pack, Raw, unpack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { HOW_TO_GET_SALT, whyNoSalt } from "../workers/needs.js";
import type { Call, WorkerPool } from "../workers/pool.js";
import type { AccessKeys } from "./access-keys.js";

/** A token names a file, which Salt reads and may remove. */
const TOKEN = /^\w[\w.-]{0,199}$/;

const STOPPING = "the master is stopping";

const ERROR_NAMES = {
  token: "TokenAuthenticationError",
  eauth: "EauthAuthenticationError",
  user: "UserAuthenticationError",
};
type Proof = keyof typeof ERROR_NAMES;

interface Parts extends Pick<Runtime, "config" | "refusals" | "audit"> {
  salt: SaltInstall | undefined;
  accessKeys: Pick<AccessKeys, "ownerOf">;
  role: { readonly refusalReason: string | undefined };
  runners: {
    admits(call: "runner" | "wheel" | "minion_runner"): boolean;
    addSource(source: { isBusy(): boolean }): void;
  };
}

/** Log-ins, tokens, runners and wheel. What can be refused without Python never reaches a worker. */
export class SaltCalls {
  #runnerCalls = 0;
  readonly #parts: Parts;
  readonly #pool: WorkerPool | undefined;

  constructor(parts: Parts, pool: WorkerPool | undefined) {
    this.#parts = parts;
    this.#pool = pool;
    parts.runners.addSource({ isBusy: () => this.#runnerCalls > 0 });
  }

  async makeToken({ load, peer }: ClearRequest): Promise<Packable> {
    const token = await this.#login("mk_token", "eauth", load);
    if (!isDict(token)) {
      this.#noteRefusal("a log-in", load, peer.address);
      return "";
    }
    peer.prove();
    const user = pyStr(token.get("name") ?? null);
    this.#parts.audit.record({ event: "login", user, source: peer.address, eauth: load.text("eauth") });
    return token;
  }

  async readToken({ load, peer }: ClearRequest): Promise<Packable> {
    if (!load.has("token")) return false;
    const token = await this.#login("get_token", "token", load);
    if (!isDict(token)) return {};
    if (token.size > 0) peer.prove();
    return token;
  }

  /** `undefined` if the token or password is wrong. */
  async permissions(kwargs: Dict): Promise<{ user: string; permissions: Value[]; grant: Grant } | undefined> {
    const load = Fields.parse(pack(kwargs)) as Fields;
    const found = await this.#login("eauth", proofIn(load), load);
    if (!isDict(found)) return undefined;
    const grant = { eauth: found.get("eauth") as string, groups: found.get("groups") as string[] | null };
    return { user: found.get("user") as string, permissions: found.get("permissions") as Value[], grant };
  }

  async run(name: "runner" | "wheel", { load, peer }: ClearRequest): Promise<Packable> {
    const { accessKeys, config, salt } = this.#parts;
    const proof = proofIn(load);
    // Salt lets any key file run any runner as the master's user, which would undo publisher_acl.
    const holdsMasterKey = proof === "user" && accessKeys.ownerOf(load.text("key"))?.isMaster === true;
    if (!holdsMasterKey && !this.#isWorthAsking(proof, load)) {
      this.#noteRefusal(`a ${name} call`, load, peer.address);
      return failure(ERROR_NAMES[proof], `Authentication failure of type "${proof}" occurred.`);
    }
    if (load.text("fun") === undefined) return failure("SaltInvocationError", `The ${name} call names no function`);
    if (!this.#pool) {
      const message = `A ${name} call needs Salt's Python, and ${whyNoSalt(salt)}. ${HOW_TO_GET_SALT}`;
      return failure("SaltClientError", message);
    }
    const refusalReason = this.#parts.runners.admits(name) ? this.#parts.role.refusalReason : STOPPING;
    if (refusalReason) return failure("SaltClientError", `The ${name} call was refused: ${refusalReason}`);
    load.delete("key");
    try {
      const answer = await this.#callRunner(this.#pool, {
        name,
        caller: proof,
        load: pack(load.toMap()),
        fields: { holds_master_key: holdsMasterKey, address: peer.address },
        ...(name === "wheel" && { limitSeconds: config.brine.workers.runner_timeout_seconds }),
      });
      const outcome = Fields.parse(answer) as Fields;
      const error = outcome.fields("reply")?.fields("error");
      if (!error) peer.prove();
      else if (error.text("name") === ERROR_NAMES[proof])
        this.#noteRefusal(`a ${name} call`, load, peer.address, outcome.text("user"));
      return outcome.raw("reply") ?? null;
    } catch (error) {
      return failure("SaltClientError", `The ${name} call failed: ${errorMessage(error)}`);
    }
  }

  async runForMinion({ id, load }: MinionRequest): Promise<Packable> {
    const { config } = this.#parts;
    if (!this.#pool || config.salt.peer_run.size === 0 || load.text("fun") === undefined) return {};
    if (!this.#parts.runners.admits("minion_runner")) return `The runner call was refused: ${STOPPING}`;
    const limitSeconds = config.brine.workers.runner_timeout_seconds;
    const call = { name: "minion_runner", minion: id, load: pack(load.toMap()), limitSeconds };
    return this.#callRunner(this.#pool, call).then(
      (answer) => new Raw(answer),
      (error) => `The runner call failed: ${errorMessage(error)}`,
    );
  }

  /** A stop waits for these too, since the runner may not have begun yet. */
  #callRunner(pool: WorkerPool, call: Call): Promise<Buffer> {
    this.#runnerCalls++;
    return pool.call(call).finally(() => this.#runnerCalls--);
  }

  /** `undefined` if Salt was not asked or could not tell. The pool has then logged why. */
  async #login(name: string, proof: Proof, load: Fields): Promise<Value | undefined> {
    if (!this.#isWorthAsking(proof, load)) return undefined;
    // A wrong password holds a worker for a second, so callers with tokens are queued separately.
    return this.#pool?.call({ name, caller: proof, load: pack(load.toMap()) }).then(unpack, () => undefined);
  }

  #isWorthAsking(proof: Proof, load: Fields): boolean {
    const modules = this.#parts.config.raw.get("external_auth");
    if (!isDict(modules)) return false;
    if (proof === "token") return modules.size > 0 && TOKEN.test(load.text("token") ?? "");
    return proof === "eauth" && modules.has(load.text("eauth") ?? "");
  }

  /** `provenUser` gave a right token or password, and lacks only the permission. */
  #noteRefusal(what: string, load: Fields, address: string, provenUser?: string): void {
    const { refusals } = this.#parts;
    const facts = { user: clipped(load.text("username")), fun: clipped(load.text("fun")), address };
    if (provenUser === undefined) refusals.refused("login", `refused ${what}: its credentials do not allow it`, facts);
    else refusals.refusedUser("authorization", `refused ${what}: authorization failed`, { ...facts, user: provenUser });
  }
}

/** By token, then by password, then by key file, as in Salt. */
function proofIn(load: Fields): Proof {
  return load.has("token") ? "token" : load.has("eauth") ? "eauth" : "user";
}

function failure(name: string, message: string): Packable {
  return { error: { name, message } };
}
