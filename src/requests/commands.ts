import type { ClearRequest, Handler, MinionRequest } from "../transport/request/request.js";

// Every command that the request port takes, with its policy. master/handlers.ts gives each its handler.

/**
 * What a member of a cluster shares with the others before it replies, since the caller's next request may reach
 * another member, and this one may die.
 */
export type SharedChange = "data" | "new-key" | "removed-key" | "token";

interface ClearPolicy {
  /** The handler checks a `user`'s credentials, since Salt's refusals differ by command. A test holds it to this. */
  caller: "anyone" | "user";
  /** Whether it queues with the minions' requests, or waits until this member is synced. Otherwise it runs at once. */
  waitsFor?: "scheduler" | "cluster";
  shares?: SharedChange;
}

export interface MinionPolicy {
  /** What names the caller under protocol 2. Under protocol 3 every command carries an id and a token that proves it. */
  protocol2: "nothing" | "id" | "token";
  /** The reply is sealed under the request's own key, unless this asks for a signed one that only that minion can open. */
  seal?: "minion-key";
  /**
   * If the handler throws, the minion gets `""`. Where it would take that for "no such file" or "no data", `retry`
   * sends unsealed text, on which it asks again and then fails. `pillar-errors` sends a pillar with `_errors`.
   */
  onFailure?: "retry" | "pillar-errors";
  shares?: SharedChange;
  /** A member that is out of sync takes it all the same, for its outbox. */
  outbox?: true;
}

const clear = {
  // auth/sign-in.ts
  _auth: { caller: "anyone", waitsFor: "cluster", shares: "new-key" },
  // requests/probe.ts. Readiness depends on it, so it waits where a minion's request would.
  ping: { caller: "anyone", waitsFor: "scheduler" },
  // jobs/publish.ts
  publish: { caller: "user" },
  brine_batch: { caller: "user" },
  // A `publish` with fields that another master would ignore, and so run the job at once.
  brine_publish: { caller: "user" },
  // jobs/batches/command.ts
  brine_batch_state: { caller: "user" },
  // jobs/delivery/commands.ts
  brine_delivery: { caller: "user" },
  // auth/salt-calls.ts
  mk_token: { caller: "user", shares: "token" },
  get_token: { caller: "user" },
  runner: { caller: "user" },
  wheel: { caller: "user" },
} satisfies Record<string, ClearPolicy>;

const FILE_READ: MinionPolicy = { protocol2: "nothing", onFailure: "retry" };

/** Only an accepted minion may call these. Each queues in the scheduler, and waits until this member is synced. */
const encrypted = {
  // jobs/returns.ts, jobs/syndics.ts
  _return: { protocol2: "id", shares: "data", outbox: true },
  _syndic_return: { protocol2: "id", shares: "data", outbox: true },
  // jobs/peer-commands.ts
  minion_pub: { protocol2: "token" },
  minion_publish: { protocol2: "token" },
  pub_ret: { protocol2: "token" },
  // auth/salt-calls.ts
  minion_runner: { protocol2: "token" },
  // events/commands.ts
  _minion_event: { protocol2: "token", shares: "data", outbox: true },
  // keys/upkeep.ts
  revoke_auth: { protocol2: "token", shares: "removed-key" },
  // pillar/service.ts
  _pillar: { protocol2: "id", seal: "minion-key", onFailure: "pillar-errors" },
  // mine/commands.ts
  _mine: { protocol2: "token", shares: "data" },
  _mine_delete: { protocol2: "token", shares: "data" },
  _mine_flush: { protocol2: "token", shares: "data" },
  _mine_get: { protocol2: "token", onFailure: "retry" },
  // minion-data/register-resources.ts
  _register_resources: { protocol2: "token" },
  // files/commands.ts
  _file_envs: FILE_READ,
  _file_find: FILE_READ,
  _file_hash: FILE_READ,
  _file_hash_and_stat: FILE_READ,
  _file_list: FILE_READ,
  _file_list_emptydirs: FILE_READ,
  _dir_list: FILE_READ,
  _symlink_list: FILE_READ,
  _serve_file: FILE_READ,
  _master_opts: FILE_READ,
  _master_tops: { protocol2: "token", onFailure: "retry" },
  _file_recv: { protocol2: "token", shares: "data" },
} satisfies Record<string, MinionPolicy>;

export const CLEAR_COMMANDS: ReadonlyMap<string, ClearPolicy> = new Map(Object.entries(clear));
export const MINION_COMMANDS: ReadonlyMap<string, MinionPolicy> = new Map(Object.entries(encrypted));

/** The compiler checks that every command above has a handler. */
export interface Handlers {
  clear: Record<keyof typeof clear, Handler<ClearRequest>>;
  encrypted: Record<keyof typeof encrypted, Handler<MinionRequest>>;
}
