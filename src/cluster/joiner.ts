import { setMaxListeners } from "node:events";
import { throttled } from "../observability/log.js";
import type { Clock } from "../util/clock.js";
import { Condition } from "../util/condition.js";
import { BrineError } from "../util/errors.js";
import { describeFailure, type ReadPosition, type Store } from "./nats/store.js";
import { ClusterSession, type MemberParts } from "./session.js";

const REJOIN_MS = 1000;

/** Keeps a member in its cluster: whenever a session ends, it connects to NATS again and starts another. */
export class Joiner {
  session: ClusterSession | undefined;
  readonly closed = new AbortController();
  /** Notified whenever the member has reviewed its state. */
  readonly changes: Condition;
  #whyNoSession = "connecting to NATS";
  /** How far an earlier session had read. */
  #feedPosition: ReadPosition | undefined;
  readonly #connect: () => Promise<Store>;

  constructor(connect: () => Promise<Store>, clock: Clock) {
    this.#connect = connect;
    this.changes = new Condition(this.closed.signal, clock);
  }

  get unreadyReason(): string | undefined {
    return this.session ? this.session.unreadyReason : this.#whyNoSession;
  }

  /** Calls `onTried` after each attempt. Rejects if the first fails for a reason that waiting cannot cure. */
  async run(member: MemberParts, onTried: () => void): Promise<void> {
    const { log, keys } = member;
    const { signal } = this.closed;
    const logFailure = throttled(log, "error");
    void member.keyHistory.run(signal);
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      try {
        const { fault } = keys;
        this.#whyNoSession = fault?.message ?? (await this.#runSession(member, onTried));
        if (!fault && !signal.aborted) log.error({ reason: this.#whyNoSession }, "joining the cluster anew");
      } catch (error) {
        if (isFirst && error instanceof BrineError) throw error;
        const code = error instanceof BrineError ? ` [${error.code}]` : "";
        this.#whyNoSession = `cannot join through NATS: ${describeFailure(error)}${code}`;
        if (!signal.aborted) logFailure(code, { reason: this.#whyNoSession }, "cannot join the cluster");
      }
      onTried();
      await this.changes.pause(REJOIN_MS);
    }
  }

  /** Resolves, with the reason, when the session is over. */
  async #runSession(member: MemberParts, onOpen: () => void): Promise<string> {
    const { log, vault, codec, clock, jobs } = member;
    const store = await this.#connect();
    const end = new AbortController();
    const ended = end.signal;
    setMaxListeners(0, ended);
    const abandon = (reason: string): void => end.abort(reason);
    const onClosed = (): void => abandon("the master is stopping");
    this.closed.signal.addEventListener("abort", onClosed, { signal: ended });
    if (this.closed.signal.aborted) onClosed();
    void store.closed.then(abandon);
    try {
      this.session = await ClusterSession.open({ store, clock, vault, codec, log, ended, abandon }, member);
      onOpen();
      await this.session.start(this.#feedPosition);
      await new Condition(ended).until(() => false);
      return String(ended.reason);
    } finally {
      end.abort("it could not start");
      this.#feedPosition = this.session?.exchange.feed.position ?? this.#feedPosition;
      this.session = undefined;
      jobs.detach();
      await store.close();
    }
  }
}
