import { encode } from "@msgpack/msgpack";
import type { Algorithms } from "../auth/algorithms.js";
import { sealPillar } from "../auth/sealed-pillar.js";
import type { MasterKey } from "../keys/master-key.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import { type ThrottledLog, throttled } from "../observability/log.js";
import type { Histogram } from "../observability/metrics.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import type { ReplyParts, Requester } from "../transport/request/connection.js";
import type { RequestHandler } from "../transport/request/listener.js";
import { BAD_LOAD, type ClearRequest, type Handler, type MinionRequest } from "../transport/request/request.js";
import { type Packable, PooledRaw, pack, Raw, strHeader } from "../wire/codec.js";
import { totalLength } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { sealOffThread, THREAD_CIPHER_BYTES } from "../wire/off-thread.js";
import { MsgpackError } from "../wire/scan.js";
import type { SaltDialect } from "../workers/dialect.js";
import { Accounts, isOneMinion } from "./accounts.js";
import {
  type Authenticated,
  type AuthenticationParts,
  authenticate,
  keysFor,
  NOT_A_MAP,
  type Opener,
  peekCommand,
} from "./authenticate.js";
import { CLEAR_COMMANDS, type Handlers, MINION_COMMANDS, type MinionPolicy, type SharedChange } from "./commands.js";
import { FairScheduler } from "./fair-scheduler.js";
import { largeRequestGate, looksEncrypted, openLarge } from "./large-requests.js";
import { type NoteUnknownCommand, reportUnknownCommands } from "./unknown-commands.js";

/** Earlier protocols have no nonces and no signed replies, and no supported minion speaks them. */
const OLDEST_PROTOCOL = 2;
/** Anyone can send an envelope, and a clear load, so splitting them has to be cheap. Real ones have about ten fields. */
const MAX_OPEN_FIELDS = 256;
/** Beside its load an envelope holds an id and a few names. Padding would be kept for as long as the request waits. */
const MAX_ENVELOPE_BYTES = 16 * 1024;
/** Splitting or sealing more than this takes long enough to go through the scheduler. */
const QUICK_BYTES = 64 * 1024;
const FAILED = "Some exception handling minion payload";

const PILLAR_FAILED = { _errors: ["The master could not compile this pillar. Please see master log for details."] };

/** What requests wait for in a cluster. A lone master answers `undefined` to both, which costs no promise. */
export interface ClusterGate {
  /** Resolves when this member knows the cluster's keys, or the peer has gone. Until then, the outbox may do. */
  awaitSync(peer: Requester, isForOutbox?: () => boolean): Promise<void> | undefined;
  /** Resolves when the other members can know of the change that minion `id`'s request made. */
  awaitShared(change: SharedChange, id: string, reply: Packable, peer: Requester): Promise<unknown> | undefined;
}

interface Parts extends AuthenticationParts, Pick<Runtime, "log" | "metrics"> {
  role: ClusterGate;
  dialect: SaltDialect;
  algorithms: Algorithms;
  masterKey: MasterKey;
  data: Pick<MinionDataCache, "saltVersion">;
}

type MaybeAsync<T> = T | Promise<T>;
type Answer = MaybeAsync<ReplyParts>;

interface Encrypted {
  envelope: Fields;
  version: number;
  peer: Requester;
  /** Who pays until the sender is known. */
  account: string;
  bytes: number;
}

/**
 * Gives each request exactly one reply. The stages, in order: `#route` opens the envelope, `#schedule` and
 * `#whenSynced` make the request wait, `#runClear` or `#runEncrypted` finds the handler, and `#runCommand` seals the reply.
 */
export class Dispatcher implements RequestHandler {
  readonly vouches: RequestHandler["vouches"];
  readonly #clearHandlers: Map<string, Handler<ClearRequest>>;
  readonly #minionHandlers: Map<string, Handler<MinionRequest>>;
  readonly #scheduler = new FairScheduler();
  readonly #accounts = new Accounts();
  /** By account, the size of the requests that a thread is decrypting. */
  readonly #openingBytes = new Map<string, number>();
  readonly #noteUnknown: NoteUnknownCommand;
  readonly #logFailure: ThrottledLog;
  readonly #latency: Histogram;
  readonly #parts: Parts;

  constructor(parts: Parts, handlers: Handlers) {
    const { log, metrics, keys, data } = parts;
    this.#parts = parts;
    this.#clearHandlers = new Map(Object.entries(handlers.clear));
    this.#minionHandlers = new Map(Object.entries(handlers.encrypted));
    this.vouches = largeRequestGate(parts);
    this.#logFailure = throttled(log, "error");
    this.#latency = metrics.histogram("brine_request_seconds", "Time to answer a request.", ["command"]);
    metrics.sampleGauge("brine_request_queue", "Requests that wait for their turn.", () => this.#scheduler.length);
    this.#noteUnknown = reportUnknownCommands(parts, (id) => (keys.accepted(id) ? data.saltVersion(id) : undefined));
  }

  request(body: Buffer, peer: Requester): Answer {
    const route = () => this.#route(body, peer);
    const routeLater = () => this.#schedule(this.#accounts.of(peer, body.length), body.length, route);
    return orElse(body.length > QUICK_BYTES ? routeLater : route, (error) => {
      if (error instanceof MsgpackError) return plain(this.#unreadable(error, peer));
      this.#logFailure("request", { err: error, address: peer.address }, "a request failed");
      return plain(FAILED);
    });
  }

  /** A minion answers text by signing in and trying again, which cures a refusal that came of a stale key. */
  refusal(preview: Buffer, message: string): ReplyParts {
    return plain(looksEncrypted(preview) ? `${BAD_LOAD}: ${message}` : { error: message });
  }

  opened(): void {
    this.#scheduler.noteConnection();
  }

  closed(peer: Requester): void {
    this.#parts.presence.noteClose(peer);
  }

  #route(body: Buffer, peer: Requester): Answer {
    const { config, dialect, refusals, presence } = this.#parts;
    const envelope = Fields.parseRequest(body, config.brine.limits.nesting, MAX_OPEN_FIELDS);
    const enc = envelope?.text("enc");
    const load = envelope?.raw("load");
    const isPadded = body.length - (load?.bytes.length ?? 0) > MAX_ENVELOPE_BYTES;
    if (!envelope || !load || isPadded || (enc !== "aes" && enc !== "clear")) {
      refusals.refused("malformed", "refused a request: it is no Salt envelope", { address: peer.address });
      return plain(BAD_LOAD);
    }
    const version = envelope.integer("version") ?? 0;
    const clearLoad = enc === "clear" ? envelope.fields("load", MAX_OPEN_FIELDS) : undefined;
    if (version < Math.max(OLDEST_PROTOCOL, dialect.minimumAuthVersion)) {
      const id = clearLoad?.text("id");
      if (id !== undefined) presence.noteRefusal(id, { reason: "protocol-version", version });
      const facts = { id: clipped(id), version, address: peer.address };
      refusals.refused("protocol-version", "refused a request: its protocol is below minimum_auth_version", facts);
      return plain(BAD_LOAD);
    }
    if (enc === "clear" && !clearLoad) return plain(NOT_A_MAP);
    const bytes = body.length;
    const account = this.#accounts.of(peer, bytes);
    if (!clearLoad) {
      const request = { envelope, version, peer, account, bytes };
      const run = () => (bytes < THREAD_CIPHER_BYTES ? this.#runEncrypted(request) : this.#runLarge(request));
      const command = () => peekCommand(this.#parts, envelope, version);
      return this.#schedule(account, bytes, () => this.#whenSynced(peer, account, run, command));
    }
    const cmd = clearLoad.text("cmd") ?? "";
    const run = () => this.#runClear(cmd, { load: clearLoad, version, peer });
    const { waitsFor } = CLEAR_COMMANDS.get(cmd) ?? { waitsFor: "scheduler" };
    if (waitsFor === "cluster") return this.#whenSynced(peer, account, run);
    return waitsFor === "scheduler" ? this.#schedule(account, bytes, run) : run();
  }

  /** Waiting requests hold memory, of which one minion must leave some for the large requests of others. */
  #schedule(account: string, bytes: number, run: () => Answer): Answer {
    const { config, refusals } = this.#parts;
    const waiting = this.#scheduler.waitingBytes(account) + (this.#openingBytes.get(account) ?? 0);
    if (waiting === 0 || waiting + bytes <= config.brine.limits.buffered_bytes / 2 || !isOneMinion(account)) {
      return this.#scheduler.run(account, bytes, run);
    }
    const what = "the waiting requests of one minion hold half of the memory for all";
    return plain(`${BAD_LOAD}: ${refusals.pastLimit("buffered_bytes", what, { id: account })}`);
  }

  /** A member that is not synced may have outdated keys, so it must not accept or refuse a minion yet. */
  #whenSynced(peer: Requester, account: string, run: () => Answer, command?: () => string | undefined): Answer {
    const waiting = this.#parts.role.awaitSync(peer, () => MINION_COMMANDS.get(command?.() ?? "")?.outbox === true);
    if (!waiting) return run();
    const again = () => this.#whenSynced(peer, account, run, command);
    return waiting.then(() => (peer.closed ? plain(BAD_LOAD) : this.#scheduler.run(account, 0, again)));
  }

  #runClear(cmd: string, request: ClearRequest): Answer {
    const id = request.load.text("id");
    const command = this.#clearHandlers.get(cmd);
    if (!command) {
      this.#noteUnknown("clear", cmd, id, request.peer.address);
      return plain({});
    }
    const startedAt = performance.now();
    const result = this.#whenShared(CLEAR_COMMANDS.get(cmd)?.shares, id ?? "", request.peer, command(request));
    return andThen(result, (reply) => this.#timed(cmd, startedAt, [pack(reply)]));
  }

  async #runLarge(request: Encrypted): Promise<ReplyParts> {
    const { envelope, version, peer, account, bytes } = request;
    this.#noteOpening(account, bytes);
    const opening = openLarge(envelope, keysFor(this.#parts, envelope, version));
    const { rest, open } = await opening.finally(() => this.#noteOpening(account, -bytes));
    const run = () => this.#runEncrypted({ ...request, envelope: rest }, open);
    const command = () => peekCommand(this.#parts, rest, version, open);
    return this.#scheduler.run(account, bytes, () => this.#whenSynced(peer, account, run, command));
  }

  #noteOpening(account: string, bytes: number): void {
    const total = (this.#openingBytes.get(account) ?? 0) + bytes;
    if (total > 0) this.#openingBytes.set(account, total);
    else this.#openingBytes.delete(account);
  }

  #runEncrypted({ envelope, version, peer, account: openedBy, bytes }: Encrypted, open?: Opener): Answer {
    const request = authenticate(this.#parts, envelope, version, peer, open);
    if (typeof request === "string") return plain(request);
    const { cmd, key, idIsProven } = request;
    const command = this.#minionHandlers.get(cmd);
    const account =
      key && idIsProven
        ? this.#accounts.prove(peer, key.id)
        : this.#accounts.of(peer, bytes, `${command ? cmd : ""} ${key?.id ?? ""}`);
    const run = (): Answer => {
      if (command) return this.#runCommand(command, request, { envelope, peer, account });
      this.#noteUnknown("aes", cmd, key?.id, peer.address);
      return sealed({}, request);
    };
    if (account === openedBy) return run();
    // Now that the sender is known, the request queues under its own account. The key may be removed meanwhile.
    const ifAccepted = () => (key && this.#parts.keys.accepted(key.id) !== key ? plain(BAD_LOAD) : run());
    return this.#schedule(account, bytes, () => this.#whenSynced(peer, account, ifAccepted, () => cmd));
  }

  #runCommand(
    command: Handler<MinionRequest>,
    request: Authenticated,
    { envelope, peer, account }: { envelope: Fields; peer: Requester; account: string },
  ): Answer {
    const { cmd, load, key } = request;
    const policy = MINION_COMMANDS.get(cmd) as MinionPolicy;
    const id = key?.id ?? "";
    const each: MinionRequest["each"] = (items, visit) => this.#scheduler.each(account, items, visit);
    const startedAt = performance.now();
    const seal = (reply: Packable): Answer => {
      const answer = policy.seal === "minion-key" ? this.#sealPillar(reply, request, envelope) : sealed(reply, request);
      return andThen(answer, (parts) => this.#timed(cmd, startedAt, parts));
    };
    const sealFairly = (reply: Packable) =>
      isLarge(reply) ? this.#scheduler.run(account, 0, () => seal(reply)) : seal(reply);
    const run = () => andThen(this.#whenShared(policy.shares, id, peer, command({ id, load, peer, each })), sealFairly);
    return orElse(run, (error) => {
      if (error instanceof MsgpackError) this.#unreadable(error, peer);
      else this.#logFailure(cmd, { err: error, cmd, id: key?.id }, "a minion's request failed");
      if (policy.onFailure === "retry") return plain(FAILED);
      return seal(policy.onFailure === "pillar-errors" ? PILLAR_FAILED : "");
    });
  }

  /** Holds a reply back until the cluster has what its request changed. */
  #whenShared(
    change: SharedChange | undefined,
    id: string,
    peer: Requester,
    result: MaybeAsync<Packable>,
  ): MaybeAsync<Packable> {
    if (!change) return result;
    return andThen(
      result,
      (reply) => this.#parts.role.awaitShared(change, id, reply, peer)?.then(() => reply) ?? reply,
    );
  }

  async #sealPillar(pillar: Packable, request: Authenticated, envelope: Fields): Promise<ReplyParts> {
    // The key may have been removed while the pillar was compiled, or while its signature waited for a thread.
    const isAccepted = () => request.key && this.#parts.keys.accepted(request.key.id) === request.key;
    const publicKey = isAccepted() ? request.key?.publicKey : undefined;
    const sealedPillar =
      publicKey && (await sealPillar(packed(pillar), { ...request, envelope, publicKey }, this.#parts));
    return sealedPillar && isAccepted() ? [sealedPillar] : plain(BAD_LOAD);
  }

  #unreadable(error: MsgpackError, { address }: Requester): string {
    const { refusals } = this.#parts;
    if (error.limit) return `${BAD_LOAD}: ${refusals.pastLimit(error.limit, error.message, { address })}`;
    refusals.refused("malformed", `refused a request: ${error.message}`, { address });
    return BAD_LOAD;
  }

  #timed(cmd: string, startedAt: number, parts: ReplyParts): ReplyParts {
    this.#latency.labels(cmd).observe((performance.now() - startedAt) / 1000);
    return parts;
  }
}

function plain(reply: string | object): ReplyParts {
  return [Buffer.from(encode(reply))];
}

function packed(reply: Packable): Buffer {
  return reply instanceof Raw ? reply.bytes : pack(reply);
}

function isLarge(reply: Packable): boolean {
  return reply instanceof Raw && reply.bytes.length > QUICK_BYTES;
}

function sealed(reply: Packable, { crypticle, nonce }: Authenticated): Answer {
  const asString = (blob: Buffer[]) => [strHeader(totalLength(blob)), ...blob];
  const raw = reply instanceof Raw ? reply : new Raw(pack(reply));
  if (raw.bytes.length >= THREAD_CIPHER_BYTES) return sealOffThread(crypticle, raw, nonce).then(asString);
  const blob = crypticle.sealParts(raw.bytes, nonce);
  if (raw instanceof PooledRaw) raw.release();
  return asString(blob);
}

/** Like `then`, but with no promise for work that needs none, which is most of it. */
function andThen<T, U>(value: MaybeAsync<T>, next: (value: T) => MaybeAsync<U>): MaybeAsync<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Likewise for `catch`. */
function orElse(work: () => Answer, recover: (error: unknown) => Answer): Answer {
  try {
    const answer = work();
    return answer instanceof Promise ? answer.catch(recover) : answer;
  } catch (error) {
    return recover(error);
  }
}
