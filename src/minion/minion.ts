import { isIPv6 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { pyStr } from "../python-compat/builtins.js";
import { type Dict, dict, type Value } from "../python-compat/value.js";
import { minionMatches } from "../targeting/match.js";
import { type AlgorithmOptions, DEFAULT_ALGORITHMS } from "../wire/algorithms.js";
import { unpack } from "../wire/codec.js";
import { FUNCTIONS, type MinionFunction } from "./functions.js";
import { runJob } from "./job.js";
import { RequestSocket, RequestTimeout } from "./request-socket.js";
import { type Load, MinionSession, type SessionOptions } from "./session.js";
import type { Admission, MinionIdentity, Protocol, SignInOutcome } from "./sign-in.js";
import { publicationReader, Subscription, type SubscriptionOptions } from "./subscription.js";

interface MinionOptions extends SessionOptions, Omit<SubscriptionOptions, "ipv6"> {
  id: string;
  keys: MinionIdentity;
  host: string;
  port: number;
  /** In place of the port that the master names. */
  publishPort?: number;
  sourceAddress?: string;
  protocol?: Protocol;
  algorithms?: Partial<AlgorithmOptions>;
  grains?: Dict;
  /** Beside the built-in ones, or in their place. */
  functions?: ReadonlyMap<string, MinionFunction>;
  acceptanceWaitMs?: number;
  returnTimeoutMs?: number;
  /** Each answer to a sign-in, or "unanswered". */
  onSignIn?(outcome: SignInOutcome | { state: "unanswered" }): void;
  /** Each job that this minion is about to run. */
  onJob?(job: Dict): void;
  /** Each job whose return the master has acknowledged. */
  onReturned?(job: Dict): void;
  /** A fault in the background: a dropped publication, a lost return. */
  onError(error: unknown): void;
}

// Salt's acceptance_wait_time, return_retry_timer_max, return_retry_tries, auth_tries and minion_jid_queue_hwm.
const ACCEPTANCE_WAIT_MS = 10_000;
const RETURN_TIMEOUT_MS = 10_000;
const RETURN_TRIES = 3;
const SIGN_IN_TRIES = 7;
const REMEMBERED_JIDS = 100;

/** A small minion for demos, tests and load. It speaks the whole protocol and runs a handful of functions. */
export class Minion {
  readonly id: string;
  readonly session: MinionSession;
  readonly grains: Dict;
  readonly running = new Map<Value, Dict>();
  /** As last fetched, for targeting. */
  pillarData: Dict = new Map();
  subscription: Subscription | undefined;
  readonly #stopping = new AbortController();
  readonly #openPublication: (message: Buffer) => Promise<Dict | undefined>;
  readonly #recentJids: Value[] = [];
  #publishPort: number | undefined;
  readonly #options: MinionOptions;

  constructor(options: MinionOptions) {
    this.#options = options;
    const { id, keys, protocol = 3, context, host, port } = options;
    const socket = new RequestSocket(this.#endpoint(port), { ...(context && { context }), ipv6: isIPv6(host) });
    this.id = id;
    this.grains = new Map([...dict({ id }), ...(options.grains ?? [])]);
    const algorithms = { ...DEFAULT_ALGORITHMS, ...options.algorithms };
    this.session = new MinionSession({ id, keys, protocol, algorithms }, socket, options);
    this.#openPublication = publicationReader(this.session, () => retried(SIGN_IN_TRIES, () => this.session.signIn()));
  }

  /** Aborted by `stop`. */
  get stopped(): AbortSignal {
    return this.#stopping.signal;
  }

  /** Starts as a Salt minion does: sign-in, subscription, pillar, start event. */
  async start(): Promise<void> {
    await this.signInUntilAccepted();
    await this.subscribe();
    await this.refreshPillar();
    const data = `Minion ${this.id} started at ${new Date().toISOString()}`;
    await this.request({ cmd: "_minion_event", tag: `salt/minion/${this.id}/start`, data, pretag: null });
  }

  async signInUntilAccepted(): Promise<Admission> {
    for (;;) {
      const outcome = await this.session.signIn().catch((error) => {
        if (error instanceof RequestTimeout) return { state: "unanswered" } as const;
        throw error;
      });
      this.#options.onSignIn?.(outcome);
      if (outcome.state === "accepted") {
        this.#publishPort = outcome.publishPort;
        return outcome;
      }
      if (outcome.state === "unanswered") continue;
      await sleep(this.#options.acceptanceWaitMs ?? ACCEPTANCE_WAIT_MS, undefined, { signal: this.stopped });
    }
  }

  /** Connects to the publish port, in place of any earlier connection. */
  async subscribe(): Promise<void> {
    this.stopped.throwIfAborted();
    const port = this.#options.publishPort ?? this.#publishPort;
    if (port === undefined) throw new Error("the minion has not signed in");
    this.subscription?.close();
    const ipv6 = isIPv6(this.#options.host);
    this.subscription = new Subscription(this.#endpoint(port), this.id, { ...this.#options, ipv6 });
    this.subscription.listen((message) => this.#receive(message).catch(this.#report)).catch(this.#report);
    await this.subscription.established;
  }

  async request(load: Load, timeoutMs?: number): Promise<Value> {
    return unpack(await this.session.request(load, timeoutMs));
  }

  pillar(load: Load = {}, timeoutMs?: number): Promise<Dict> {
    return this.session.pillar({ grains: this.grains, ...load }, timeoutMs);
  }

  async refreshPillar(): Promise<void> {
    this.pillarData = await this.pillar();
  }

  findFunction(name: string): MinionFunction | undefined {
    return this.#options.functions?.get(name) ?? (Object.hasOwn(FUNCTIONS, name) ? FUNCTIONS[name] : undefined);
  }

  stop(): void {
    this.#stopping.abort();
    this.subscription?.close();
    this.session.socket.close();
  }

  readonly #report = (error: unknown): void => {
    if (!this.stopped.aborted) this.#options.onError(error);
  };

  #endpoint(port: number): string {
    const { host, sourceAddress } = this.#options;
    const bracketed = (address: string) => (isIPv6(address) ? `[${address}]` : address);
    return `tcp://${sourceAddress ? `${bracketed(sourceAddress)}:0;` : ""}${bracketed(host)}:${port}`;
  }

  async #receive(message: Buffer): Promise<void> {
    const job = await this.#openPublication(message);
    const jid = job?.get("jid");
    if (!job || jid === undefined || this.#recentJids.includes(jid) || !this.#isTargetOf(job)) return;
    if (this.#recentJids.push(jid) > REMEMBERED_JIDS) this.#recentJids.shift();
    this.#options.onJob?.(job);
    this.#runAndReturn(jid, job).catch(this.#report);
  }

  #isTargetOf(job: Dict): boolean {
    const minion = { id: this.id, grains: this.grains, pillar: this.pillarData };
    const matching = { nodegroups: new Map(), delimiter: pyStr(job.get("delimiter") ?? ":") };
    return minionMatches(minion, job.get("tgt") ?? null, pyStr(job.get("tgt_type") ?? "glob"), matching);
  }

  async #runAndReturn(jid: Value, job: Dict): Promise<void> {
    this.running.set(jid, job);
    const result = await runJob(this, job).finally(() => this.running.delete(jid));
    const timeoutMs = this.#options.returnTimeoutMs ?? RETURN_TIMEOUT_MS;
    await retried(RETURN_TRIES, () => this.session.request({ cmd: "_return", jid, ...result }, timeoutMs));
    this.#options.onReturned?.(job);
  }
}

async function retried<T>(tries: number, attempt: () => Promise<T>): Promise<T> {
  for (let triesLeft = tries - 1; ; triesLeft--) {
    try {
      return await attempt();
    } catch (error) {
      if (triesLeft === 0 || !(error instanceof RequestTimeout)) throw error;
    }
  }
}
