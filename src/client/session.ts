import type { Config } from "../config/config.js";
import type { BusEvent } from "../events/frames.js";
import { accountName, callerName } from "../os/account-name.js";
import type { Value } from "../python-compat/value.js";
import { errorCode } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import { BusListener } from "./bus.js";
import { keyError, type Login, readUserKey } from "./credentials.js";
import { Job, type JobLink, type OnState } from "./job.js";
import { askStates, type Query } from "./job-queries.js";
import { type JobTag, parseJobTag } from "./job-tags.js";
import type { BatchOptions, JobRequest, PublishReply, RetryRequest, Timing } from "./publish.js";
import { publishLoad, readPublishReply, timesOf } from "./publish.js";
import { findEndpoint, type Notify, reachMaster } from "./reach.js";
import { askRequestPort } from "./request.js";
import { idsNamedBy } from "./target.js";

type Load = { kwargs?: Record<string, Packable | undefined> } & Record<string, Packable | undefined>;

interface Follower {
  receive(tag: JobTag, event: BusEvent): void;
  noteGap?(): void;
}

/** Publishes jobs and routes their events. It holds the bus open only while a job needs it, so it needs no closing. */
export class Session {
  readonly #bus: BusListener;
  readonly #followers = new Map<string, Follower>();
  /** A return can overtake the reply that names its jid, so each request in flight keeps what nobody has claimed. */
  readonly #unclaimed = new Set<(BusEvent | "gap")[]>();
  #toldOfHolding = false;
  readonly #notify: Notify;
  readonly #login: Login | undefined;

  constructor(
    readonly config: Config,
    notify: Notify,
    login?: Login,
  ) {
    this.#notify = notify;
    this.#login = login;
    this.#bus = new BusListener(config, {
      onEvent: (event) => {
        if (!this.#route(event)) for (const events of this.#unclaimed) events.push(event);
      },
      onGap: () => {
        for (const follower of this.#followers.values()) follower.noteGap?.();
        for (const events of this.#unclaimed) events.push("gap");
      },
    });
  }

  /** Publishes a job and follows it. */
  async publishAndFollow(request: JobRequest | RetryRequest, onState?: OnState): Promise<Job> {
    const load = await publishLoad(this.config, request);
    return this.#attach(
      () => this.#publish(load, true),
      (reply, connection) => {
        const { jid = "", deadlineMs } = reply;
        const plan = {
          ...timesOf(this.config, request),
          deadlineMs: request.deliverWithinSeconds === undefined ? deadlineMs : undefined,
          named: "tgt" in request ? idsNamedBy(request) : reply.minions,
        };
        const ask = deadlineMs === undefined ? undefined : askStates.bind(null, this.query, jid);
        return new Job(reply, plan, { ...this.#linkFor(jid), ...connection, askStates: ask, onState });
      },
    );
  }

  /** Publishes a job, and leaves its returns to the job cache. Resolves once the job has left the master. */
  async publishOnly(request: JobRequest | RetryRequest, batch?: BatchOptions): Promise<PublishReply> {
    const load = { ...(await publishLoad(this.config, request, batch)), await_delivery: !batch || undefined };
    return this.#publish(load, false).finally(() => this.#closeIfIdle());
  }

  /** Follows a job that was published earlier, by anyone. This gives up none of its targets. */
  async follow(jid: string, timing: Timing, onState?: OnState): Promise<Job> {
    const { findJob } = await import("./find-job.js");
    return this.#attach(
      async () => {
        await reachMaster(this.config, () => this.#bus.open(), this.#notify);
        return findJob(this.config, this.query, jid);
      },
      ({ found, askStates, ...reply }, connection) => {
        const plan = { ...timesOf(this.config, timing), deadlineMs: undefined, named: undefined, found };
        return new Job(reply, plan, { ...this.#linkFor(jid), ...connection, askStates, onState });
      },
    );
  }

  /** Asks the master about a job, under this user's rights. */
  readonly query: Query = (load) => this.#request(load, false).finally(() => this.#closeIfIdle());

  #linkFor(jid: string): Pick<JobLink, "config" | "notify" | "askWhoRuns"> {
    const { config } = this;
    const askWhoRuns: JobLink["askWhoRuns"] = async (tgt, waitMs, receive) => {
      const request = { tgt, tgtType: tgt === "*" ? "glob" : "list", fun: "saltutil.find_job", arg: [jid] };
      const load = { ...(await publishLoad(config, request)), deadline_ms: Math.ceil(waitMs) };
      return this.#attach(
        () => this.#publish(load, true),
        ({ dropped }, { release }) => ({ dropped, receive, release }),
      );
    };
    return { config, notify: this.#notify, askWhoRuns };
  }

  /** Gives `follow`'s result every event of the job that `open` names, from before that call on. */
  async #attach<Reply extends PublishReply, Result extends Follower>(
    open: () => Promise<Reply>,
    follow: (reply: Reply, connection: Pick<JobLink, "release" | "resume">) => Result,
  ): Promise<Result> {
    const early: (BusEvent | "gap")[] = [];
    this.#unclaimed.add(early);
    try {
      const reply = await open();
      const { jid } = reply;
      const follower = follow(reply, {
        release: () => {
          this.#followers.delete(jid ?? "");
          this.#closeIfIdle();
        },
        resume: () => {
          this.#followers.set(jid ?? "", follower);
          return reachMaster(this.config, () => this.#bus.open(), this.#notify);
        },
      });
      if (jid === undefined) return follower;
      this.#followers.set(jid, follower);
      for (const event of early) {
        if (event === "gap") follower.noteGap?.();
        else if (event.tag.includes(jid)) this.#route(event);
      }
      return follower;
    } finally {
      this.#unclaimed.delete(early);
      this.#closeIfIdle();
    }
  }

  /** Without `isFollowed` nobody reads the job's events, so the reply waits until the job has left the master. */
  async #publish(load: Load, isFollowed: boolean): Promise<PublishReply> {
    const extraWaitMs = isFollowed ? 0 : this.config.brine.publish.expire_seconds * 1000;
    const publication = readPublishReply(await this.#request(load, isFollowed, extraWaitMs));
    if (publication.held && !this.#toldOfHolding) {
      this.#toldOfHolding = true;
      this.#notify("the master is holding jobs, until its publish port can take them");
    }
    return publication;
  }

  async #request(load: Load, needsEvents: boolean, extraWaitMs = 0): Promise<Value> {
    const [config, login] = [this.config, this.#login];
    // A user who may not read the key hears that first, whatever state the master is in.
    if (!login) readUserKey(config);
    const endpoint = await reachMaster(config, () => this.#open(needsEvents), this.#notify);
    const key = login ? "" : readUserKey(config);
    if (key === undefined)
      throw keyError(`the master has written no key for user ${accountName()} in ${config.salt.cachedir}`);
    const caller = { kwargs: { ...load.kwargs, ...login }, user: callerName(), key };
    return askRequestPort(endpoint, { ...load, ...caller }, extraWaitMs);
  }

  /** The bus also shows that whatever holds the request port is this site's master, before it is sent the key. */
  async #open(needsEvents: boolean): Promise<string> {
    await this.#bus.open().catch((error) => {
      if (needsEvents || errorCode(error) !== "EACCES") throw error;
    });
    return findEndpoint(this.config);
  }

  /** False for a job's event that has no follower yet. */
  #route(event: BusEvent): boolean {
    const tag = parseJobTag(event.tag);
    if (!tag) return true;
    const follower = this.#followers.get(tag.jid);
    follower?.receive(tag, event);
    return follower !== undefined;
  }

  #closeIfIdle(): void {
    if (this.#followers.size === 0 && this.#unclaimed.size === 0) this.#bus.close();
  }
}
