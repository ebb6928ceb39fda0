// Who sent a request about a job, and how one is turned away.
import type { Grant } from "../acl/grants.js";
import type { Rights } from "../acl/permissions.js";
import { type PublisherAcl, SUDO_PREFIX } from "../acl/publisher.js";
import type { AccessKeys } from "../auth/access-keys.js";
import type { SaltCalls } from "../auth/salt-calls.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import type { Dict } from "../python-compat/value.js";
import { loggedTarget } from "../targeting/logged.js";
import type { ClearRequest } from "../transport/request/request.js";
import type { Packable } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import type { Syndics } from "./syndics.js";

const MAX_OPTIONS = 256;

export interface Caller {
  user: string;
  rights: Rights;
  /** Missing where this master's config has no say: for root, the master's user, and a user above a syndic. */
  grant?: Grant | undefined;
}

export interface CallerParts extends Pick<Runtime, "refusals"> {
  publisherAcl: PublisherAcl;
  accessKeys: Pick<AccessKeys, "ownerOf">;
  saltCalls: Pick<SaltCalls, "permissions">;
  syndics: Pick<Syndics, "reportUnsent">;
}

/** A job is its own user's business, and that of users who may run anything. */
export function maySee({ user, rights }: Caller, userOfJob: () => string | undefined): boolean {
  return rights === "all" || user === userOfJob();
}

export function deny(
  parts: CallerParts,
  { load, peer }: ClearRequest,
  kind: "Authentication" | "Authorization",
  user?: string,
) {
  const [reason, facts] = [kind.toLowerCase(), { ...jobFacts(load), address: peer.address }];
  const message = `refused a job: ${reason} failed`;
  if (user === undefined) parts.refusals.refused(reason, message, { ...facts, user: clipped(load.text("user")) });
  else parts.refusals.refusedUser(reason, message, { ...facts, user });
  const error = { name: `${kind}Error`, message: `${kind} error occurred.` };
  if (kind === "Authorization") parts.syndics.reportUnsent(load, error.message);
  return { error };
}

/** What a refusal says of the job. Its sender may be unknown, so nothing but text is decoded. */
export function jobFacts(load: Fields) {
  const tgt = clipped(load.text("tgt"));
  return { fun: clipped(load.text("fun")), target: tgt && loggedTarget(tgt, load.text("tgt_type")) };
}

/** Stock `salt` prints an error and exits 0, unless the error is empty. Only Brine's client reads `reason`. */
export function refusal(reason: string): Packable {
  return { error: "", reason };
}

/** By token, then by password, then by key file, as in Salt. */
export async function identify(parts: CallerParts, { load }: ClearRequest): Promise<Caller | undefined> {
  const kwargs = load.fields("kwargs", MAX_OPTIONS);
  if (kwargs?.has("token") || kwargs?.has("eauth")) {
    const login = await parts.saltCalls.permissions(credentialsIn(kwargs));
    return login && { user: login.user, rights: login.permissions, grant: login.grant };
  }
  const owner = parts.accessKeys.ownerOf(load.text("key"));
  if (!owner) return undefined;
  const user = load.text("user") ?? owner.user;
  // A syndic relays with the master's key, and says what the user above may do.
  const relayed = owner.isMaster ? kwargs?.value("auth_list") : undefined;
  if (Array.isArray(relayed) && relayed.length > 0) return { user, rights: relayed };
  if (Array.isArray(relayed)) return { user, rights: "all" };
  const rights = parts.publisherAcl.rightsOf({ owner: owner.user, isMasters: owner.isMaster }, user);
  if (owner.isMaster && !user.startsWith(SUDO_PREFIX)) return rights && { user, rights };
  return rights && { user, rights, grant: { key: owner.isMaster ? "master" : "own" } };
}

/** Log-in modules take words and numbers. Lists and maps from an unauthenticated peer are not worth decoding. */
function credentialsIn(kwargs: Fields): Dict {
  const credentials: Dict = new Map();
  for (const name of kwargs.names()) {
    credentials.set(name, kwargs.text(name) ?? kwargs.bytes(name) ?? kwargs.integer(name) ?? null);
  }
  return credentials;
}
