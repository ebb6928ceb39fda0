import { affectsRights, type Grants } from "../../acl/grants.js";
import { type Attempt, attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import type { Dict } from "../../python-compat/value.js";
import { unpack } from "../../wire/codec.js";
import type { JobSender } from "../publication.js";
import type { DeliveryLog } from "./log.js";
import { type Job, silentIds } from "./model.js";

export interface RightsParts extends Runtime {
  grants: Pick<Grants, "standing">;
  role: Pick<JobSender, "refusalReason">;
}

/** The minions to which a job must not be written: for good, or until its caller's rights can be told. */
interface Withheld {
  refused: Set<string>;
  doubtful: Set<string>;
}

/** A request that was in hand at a reload finishes under the old config, and within this time. */
const IN_HAND_MS = 60_000;

const NONE: Withheld = { refused: new Set(), doubtful: new Set() };

/** Ends the job for these targets, or for all. False if that could not be recorded. */
type GiveUp = (job: Job, ids: string[] | undefined) => Promise<boolean>;

/** Keeps open jobs from the minions on which the config in force no longer lets their callers run them. */
export class OpenRights {
  /** By `ref`, under the config in force. */
  readonly #judged = new Map<string, Withheld>();
  /** Jobs that an earlier config may have allowed, whatever the time of their acceptance says. */
  readonly #older = new Set<string>();
  readonly #ending = new Set<string>();
  #configReadAt = Date.now();
  #reloadedAt = Number.NEGATIVE_INFINITY;
  readonly #warn: ThrottledLog;
  readonly #attempt: Attempt;
  readonly #parts: RightsParts;
  readonly #log: DeliveryLog;
  readonly #giveUp: GiveUp;

  constructor(parts: RightsParts, log: DeliveryLog, giveUp: GiveUp) {
    this.#parts = parts;
    this.#log = log;
    this.#giveUp = giveUp;
    this.#warn = throttled(parts.log);
    this.#attempt = attempting(parts.log, "could not check the rights of a job's caller");
    log.withholds = (job, id) => {
      const { refused, doubtful } = this.#withheld(job);
      return refused.has(id) || doubtful.has(id);
    };
    parts.onReload((_, changed) => () => {
      if (!affectsRights(changed)) return undefined;
      this.#configReadAt = Date.now();
      this.#reloadedAt = performance.now();
      this.#noteOlder();
      this.#judged.clear();
      // What the old config kept back may be allowed now.
      return this.review().then(() => log.catchUp([...log.record.minions.keys()]));
    });
  }

  /** For the jobs that were open before this start. */
  takeUp(): void {
    // A member's record also has what the others have accepted since.
    if (!this.#log.lags) this.#noteOlder();
    // These are about to be broadcast. The others can wait until the event bus is open.
    void this.review([...this.#log.record.jobs.values()].filter(({ hasLeft }) => !hasLeft));
  }

  noteAccepted({ ref }: Pick<Job, "ref">): void {
    if (performance.now() - this.#reloadedAt < IN_HAND_MS) this.#older.add(ref);
  }

  /** Gives up the targets that are refused, and asks again about those in doubt. */
  async review(jobs = [...this.#log.record.jobs.values()]): Promise<void> {
    for (const known of [this.#judged, this.#older]) {
      for (const ref of known.keys()) if (!this.#log.record.jobs.has(ref)) known.delete(ref);
    }
    // A member that is out of sync may have outdated grains.
    if (this.#log.lags && this.#parts.role.refusalReason !== undefined) return;
    await Promise.all(jobs.filter(({ grant }) => grant).map((job) => this.#reviewOne(job)));
  }

  #noteOlder(): void {
    for (const ref of this.#log.record.jobs.keys()) this.#older.add(ref);
  }

  async #reviewOne(job: Job): Promise<void> {
    const { ref, jid, user } = job;
    const wereDoubtful = [...(this.#judged.get(ref)?.doubtful ?? [])];
    if (wereDoubtful.length > 0) this.#judged.delete(ref);
    const { refused, doubtful } = this.#withheld(job);
    const cleared = wereDoubtful.filter((id) => !refused.has(id) && !doubtful.has(id));
    if (cleared.length > 0) this.#log.catchUp(cleared);
    if (doubtful.size > 0)
      this.#warn("doubt", { jid, user, count: doubtful.size }, "a job is held: its caller's rights cannot be checked");

    const open = [...refused].flatMap((id) => job.recipients.get(id) ?? []);
    if (open.length === 0 || this.#ending.has(ref)) return;
    // A broadcast cannot leave a minion out.
    const isWhole = open.length === job.recipients.size || !job.hasLeft;
    const ids = (isWhole ? [...job.recipients.values()] : open).flatMap(silentIds);
    if (!isWhole && ids.length === 0) return;
    this.#ending.add(ref);
    const hasEnded = await this.#giveUp(job, isWhole ? undefined : ids).finally(() => this.#ending.delete(ref));
    if (hasEnded) reportNotPermitted(this.#parts, job, "delivery", ids.length);
  }

  #withheld(job: Job): Withheld {
    // This config allowed a later job, or another member's newer one did. The job may itself have changed grains since.
    if (!job.grant || (job.acceptedAt > this.#configReadAt && !this.#older.has(job.ref))) return NONE;
    const withheld = this.#judged.get(job.ref) ?? this.#judge(job);
    this.#judged.set(job.ref, withheld);
    return withheld;
  }

  #judge({ jid, user, grant, load, recipients }: Job): Withheld {
    const standing = this.#attempt(
      () => {
        const sent = unpack(Buffer.from(load, "base64")) as Dict;
        const job = { user, grant, fun: sent.get("fun") ?? null, arg: sent.get("arg") ?? [] };
        return this.#parts.grants.standing(job, [...recipients.values()].flatMap(silentIds));
      },
      { jid },
    );
    const withheld: Withheld = { refused: new Set(), doubtful: new Set() };
    for (const [id, recipient] of recipients) {
      const isAllowed = standing?.(silentIds(recipient));
      if (!isAllowed) withheld[isAllowed === false ? "refused" : "doubtful"].add(id);
    }
    return withheld;
  }
}

/** `minions` counts the targets that are sent the job no more. */
export function reportNotPermitted(
  { log, audit }: Pick<Runtime, "log" | "audit">,
  { jid, user, fun }: Pick<Job, "jid" | "user" | "fun">,
  source: "delivery" | "batch",
  minions: number,
): void {
  const facts = { jid, user, fun, reason: "not-permitted", minions };
  const message = "a job is sent no more, since its caller may not run it";
  log.warn(facts, message);
  audit.record({ event: "refusal", source, ...facts, message });
}
