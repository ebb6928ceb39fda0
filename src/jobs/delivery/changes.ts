// All that can happen to the delivery record, as plain data: a lone master appends it to a file, and a cluster to NATS.
// Times are milliseconds since the epoch. A change that no longer applies is ignored.
import type { Grant } from "../../acl/grants.js";
import type { DidNotRunReason } from "./states.js";

/** What stays the same while a job is open. */
export interface JobFacts {
  /** Unique, which a jid is not: a batch sends one jid in several rounds. */
  readonly ref: string;
  readonly jid: string;
  readonly fun: string;
  readonly user: string;
  readonly grant?: Grant | undefined;
  /** The msgpack that minions get, apart from its serial, in base64. */
  readonly load: string;
  readonly acceptedAt: number;
  /** Only for a caller that gave no deadline: the deadline from the moment that the job has left. */
  readonly holdUntil?: number | undefined;
  /** It waits for absent minions, and goes only to those that have answered a probe. */
  readonly waits: boolean;
  /** Under `zmq_filtering`, it goes only to its targets. */
  readonly filtered: boolean;
  /** Its target depends on data, so any minion may find that it matches. */
  readonly mayMatchAny: boolean;
  /** A syndic gets it, and may pass it on to any id. */
  readonly relayed: boolean;
  /** It asks about another job or serves the master itself, so its outcome is not announced. */
  readonly quiet: boolean;
  /** Each resource among its targets, with the minion that manages it. */
  readonly resources: readonly (readonly [resource: string, minion: string])[];
}

export interface NewJob extends JobFacts {
  readonly deadline: number;
  /** The targets that are not resources. */
  readonly minions: readonly string[];
  /** Syndics and deltaproxies, which need the job although they need not return. */
  readonly relays: readonly string[];
  /** For a job that waits: the key that each minion has now. */
  readonly keyDigests?: readonly (readonly [id: string, digest: string])[] | undefined;
}

/** A connection to a publish port. */
export interface Link {
  /** `<owner>/<number>`, where the owner is the master that has it. */
  readonly name: string;
  /** What it calls itself, if anything. */
  readonly id?: string | undefined;
  readonly isAccepted?: boolean;
  /** A syndic, or a minion with resources. Neither drops a job that it has had before. */
  readonly runsRepeats?: boolean;
}

/** The facts of one write. */
export interface Sealing {
  readonly at: number;
  /** The fingerprint of the AES key. */
  readonly key: string;
  /** The job is sealed with that very key, and no newer one exists yet. */
  readonly exact?: boolean;
  /** Its number on the publish port. */
  readonly sequence?: number;
}

export interface GiveUp {
  readonly type: "give-up";
  readonly refs: readonly string[];
  /** By default, every target. */
  readonly ids?: readonly string[] | undefined;
  readonly reason?: DidNotRunReason | undefined;
  /** What to say of those that were written to, if nothing more is known. By default they stay open. */
  readonly written?: "no-return" | "no-answer" | undefined;
  /** The ids that may get their jobs through a deltaproxy's connection. */
  readonly proxied: readonly string[];
}

export type Change =
  | { readonly type: "job"; readonly job: NewJob }
  /** The job goes to every recorded link. */
  | ({ readonly type: "broadcast"; readonly ref: string } & Sealing)
  /** The job goes to every recorded link of those of `ids` that the rule allows. */
  | ({ readonly type: "write"; readonly ref: string; readonly ids: readonly string[] } & Sealing)
  | { readonly type: "subscribe"; readonly links: readonly Link[] }
  /** No write with a sequence above `lastWritten` reached the link. */
  | { readonly type: "unsubscribe"; readonly links: readonly ClosedLink[]; readonly at: number }
  /** Closes all links of one master. */
  | { readonly type: "disconnect"; readonly owner: string; readonly at: number }
  | SignIn
  /** These minions were sent a ping, which takes a place in their memory of jids. */
  | { readonly type: "probe"; readonly ids: readonly string[] }
  /** They answered one, and their links have not changed since it was sent. */
  | { readonly type: "prove"; readonly ids: readonly string[] }
  | { readonly type: "return"; readonly jid: string; readonly ids: readonly string[] }
  | { readonly type: "running"; readonly jid: string; readonly id: string }
  /** A caller that gave no deadline is about to stop waiting. */
  | { readonly type: "shorten"; readonly jid: string; readonly deadline: number }
  | GiveUp
  | { readonly type: "revoke"; readonly ids: readonly string[]; readonly proxied: readonly string[] }
  /** These minions are likely to subscribe soon. */
  | { readonly type: "expect"; readonly ids: readonly string[]; readonly at: number }
  /** Those that were last seen before this time no longer are. */
  | { readonly type: "lapse"; readonly before: number }
  /** A lone master has started again, with this AES key. */
  | { readonly type: "restart"; readonly at: number; readonly key: string }
  /** Changes may have been lost. The writes of jobs that wait are flushed, so those count only if `evenFlushed`. */
  | { readonly type: "distrust"; readonly evenFlushed: boolean };

export interface ClosedLink {
  readonly name: string;
  readonly lastWritten?: number;
  /** Its name was inferred, and it may have been any minion's. */
  readonly wasMisnamed?: boolean | undefined;
}

export interface SignIn {
  readonly type: "sign-in";
  readonly id: string;
  readonly at: number;
  readonly keyDigest: string;
  /** The fingerprint of its token, which is new in each process. */
  readonly token?: string | undefined;
  /** The fingerprint of the AES key that it was given. */
  readonly key: string;
  readonly runsRepeats: boolean;
}
