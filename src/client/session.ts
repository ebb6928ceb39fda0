import type { Config } from "../config/config.js";
import type { BusEvent } from "../events/frames.js";
import { accountName } from "../os/account-name.js";
import { errorCode } from "../util/errors.js";
import { BusListener } from "./bus.js";
import { keyError, type Login, readUserKey } from "./credentials.js";
import { Job } from "./job.js";
import { type JobTag, parseJobTag } from "./job-tags.js";
import { type BatchOptions, type JobRequest, type PublishReply, publishLoad, readPublishReply } from "./publish.js";
import { findEndpoint, type Notify, reachMaster } from "./reach.js";
import { askRequestPort } from "./request.js";

/** Without `isFollowed` nobody reads the job's events, so the reply waits until the job has left the master. */
type Sending = { isFollowed: boolean; batch?: BatchOptions };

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
  publishAndFollow(request: JobRequest): Promise<Job> {
    return this.#publish(request, (publication, release) => {
      const askWhoRuns = this.#askWhoRuns.bind(this);
      return new Job(request, publication, { config: this.config, notify: this.#notify, askWhoRuns, release });
    });
  }

  /** Publishes a job, and leaves its returns to the job cache. Resolves once the job has left the master. */
  publishOnly(request: JobRequest, batch?: BatchOptions): Promise<PublishReply> {
    return this.#request(request, { isFollowed: false, batch }).finally(() => this.#closeIfIdle());
  }

  #askWhoRuns(tgt: string[] | "*", jid: string, receive: Follower["receive"]) {
    const request = { tgt, tgtType: tgt === "*" ? "glob" : "list", fun: "saltutil.find_job", arg: [jid] };
    return this.#publish(request, ({ held }, release) => ({ held, receive, release }));
  }

  async #publish<Result extends Follower>(
    request: JobRequest,
    follow: (publication: PublishReply, release: () => void) => Result,
  ): Promise<Result> {
    const early: (BusEvent | "gap")[] = [];
    this.#unclaimed.add(early);
    try {
      const publication = await this.#request(request, { isFollowed: true });
      const { jid } = publication;
      const follower = follow(publication, () => {
        this.#followers.delete(jid ?? "");
        this.#closeIfIdle();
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

  async #request(request: JobRequest, { isFollowed, batch }: Sending): Promise<PublishReply> {
    const [config, login] = [this.config, this.#login];
    const load = await publishLoad(config, request, login, batch);
    // A user who may not read the key hears that first, whatever state the master is in.
    if (!login) readUserKey(config);
    const endpoint = await reachMaster(config, () => this.#open(isFollowed), this.#notify);
    const key = login ? "" : readUserKey(config);
    if (key === undefined)
      throw keyError(`the master has written no key for user ${accountName()} in ${config.salt.cachedir}`);
    const await_delivery = (!isFollowed && !batch) || undefined;
    const extraWaitMs = isFollowed ? 0 : config.brine.publish.expire_seconds * 1000;
    const publication = readPublishReply(await askRequestPort(endpoint, { ...load, await_delivery, key }, extraWaitMs));
    if (publication.held && !this.#toldOfHolding) {
      this.#toldOfHolding = true;
      this.#notify("the master is holding jobs for a few seconds, until its minions have subscribed again");
    }
    return publication;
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
