// The package's public face: plain JavaScript values in and out.

import type { Undelivered } from "../jobs/publication.js";
import { worstRetcode } from "../jobs/retcode.js";
import { type Plain, toPlain } from "../python-compat/value.js";
import { loadResolvedConfig } from "../workers/sdb.js";
import type { Login } from "./credentials.js";
import type { Unanswered } from "./job-targets.js";
import { Session } from "./session.js";
import type { SyndicFailure } from "./syndic-reports.js";

export type TargetType =
  "glob" | "list" | "pcre" | "grain" | "grain_pcre" | "pillar" | "pillar_pcre" | "ipcidr" | "compound" | "nodegroup";

export interface BrineClientOptions {
  /** The master's config folder. The default is `SALT_CONFIG_DIR`, or else `/etc/salt`. */
  configDir?: string;
  /** Credentials for `external_auth`. Without them the client reads this user's key file. */
  login?: Login;
  /** Hears why a job is delayed, such as that the master is still starting. */
  onNotice?: (message: string) => void;
}

export interface JobOptions {
  target: string | string[];
  /** The default is `glob` for text and `list` for an array. */
  targetType?: TargetType;
  fun: string;
  args?: Plain[];
  kwargs?: Record<string, Plain>;
  metadata?: Plain;
  /** How long to wait before asking silent minions whether they still run the job. The default is the config's `timeout`. */
  timeoutSeconds?: number;
  /** Has the master keep the job this long for targets that are not connected. Iterating waits for them too. */
  deliverWithinSeconds?: number;
}

export interface MinionReturn {
  id: string;
  value: Plain;
  /** 0 when the function succeeded. */
  retcode: number;
}

/** Iterate over it once, for the returns in order of arrival. Leaving the loop early stops the waiting, not the job. */
export interface PublishedJob extends AsyncIterable<MinionReturn> {
  /** Undefined when nothing matched, so that nothing was sent. */
  readonly jid: string | undefined;
  /** Those that the master expects to answer. */
  readonly minions: readonly string[];
  /** Those that have not returned so far, and the syndics of `failedSyndics`. */
  readonly silent: readonly string[];
  /** For each minion of `silent`: whether the job did not run there or may have, and why. */
  readonly unanswered: readonly Unanswered[];
  /** The syndics that are down, or below which the job was refused or lost. */
  readonly failedSyndics: readonly SyndicFailure[];
  /** Set when the master reports that the job did not, or may not have, left it. */
  readonly undelivered: Undelivered | undefined;
}

/** Publishes jobs through the master on this host. It holds nothing open between jobs. */
export class BrineClient {
  readonly #session: Session;

  constructor({ configDir, login, onNotice = () => {} }: BrineClientOptions = {}) {
    this.#session = new Session(loadResolvedConfig(configDir), onNotice, login);
  }

  /** Sends the job once, never twice. Rejects with a `BrineError` when the master is away or refuses. */
  async publish(options: JobOptions): Promise<PublishedJob> {
    const { target, fun, args = [], kwargs, metadata, timeoutSeconds, deliverWithinSeconds } = options;
    const job = await this.#session.publishAndFollow({
      tgt: target,
      tgtType: options.targetType ?? (Array.isArray(target) ? "list" : "glob"),
      fun,
      arg: kwargs ? [...args, { __kwarg__: true, ...kwargs }] : args,
      options: { metadata },
      timeoutSeconds,
      deliverWithinSeconds,
    });
    return {
      jid: job.jid,
      minions: job.minions,
      get silent() {
        return [...new Set([...job.silent, ...job.syndics.failures.map(({ id }) => id)])];
      },
      get unanswered() {
        return job.unanswered;
      },
      get failedSyndics() {
        return job.syndics.failures;
      },
      get undelivered() {
        return job.undelivered;
      },
      async *[Symbol.asyncIterator]() {
        for await (const result of job)
          yield { id: result.id, value: toPlain(result.value), retcode: worstRetcode(result) };
      },
    };
  }
}
