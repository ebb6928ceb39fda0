import { LRUCache } from "lru-cache";
import { type Packable, Raw } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { GitRefs } from "./git-refs.js";

const MAX_BYTES = 64 * 1024 * 1024;
const BYTES_PER_ENTRY = 500;
/** Salt's git providers take some failures for a missing file or branch, so a reply that rests on one must not last. */
const UNPROVEN_MS = 60_000;
/** All that Salt's file server reads from a request. A worker is sent nothing else that could shape a kept reply. */
const DECIDING_FIELDS = ["path", "saltenv", "loc", "gzip", "prefix", "fsbackend", "back", "sources"];
const MSGPACK_TRUE = 0xc3;

interface GitReply {
  reply: Raw;
  /** For a request that names a file: whether git has it. */
  isFound: boolean;
  /** For a list that `roots` adds to: what it added. */
  fromRoots: Buffer | undefined;
}

/** Unique in this process, since workers file their lists under it. */
let lastGeneration = 0;

/** The workers' replies from gitfs, kept until a ref changes. The other half is python/brine_salt/git_replies.py. */
export class GitReplies {
  readonly #readRefs: () => GitRefs;
  readonly #replies = new LRUCache<string, GitReply>({ maxSize: MAX_BYTES });
  #refs: GitRefs;
  #generation = ++lastGeneration;

  constructor(environmentList: string, repositories: readonly string[]) {
    this.#readRefs = () => new GitRefs(environmentList, repositories);
    this.#refs = this.#readRefs();
  }

  /** `ask` gets the fields to send, and gives the worker's `[found, may be kept, is proven, reply]`. */
  get(
    cmd: string,
    load: Fields,
    ask: (fields: Map<Packable, Packable>, generation: number) => Promise<Buffer>,
    fromRoots?: Buffer,
  ): GitReply | Promise<GitReply> {
    this.#catchUp();
    let key = cmd;
    for (const name of DECIDING_FIELDS) {
      const field = load.raw(name);
      if (field) key += `${name}${field.bytes.toString("latin1")}`;
    }
    const known = this.#replies.get(key);
    if (known && (!fromRoots || known.fromRoots?.equals(fromRoots))) return known;

    const generation = this.#generation;
    const fields = new Map<Packable, Packable>();
    // The id only decides whose turn it is.
    for (const name of [...DECIDING_FIELDS, "id"]) if (load.has(name)) fields.set(name, load.raw(name) as Raw);
    return ask(fields, generation).then((answer) => {
      const [isFound = false, mayKeep, isProven] = [1, 2, 3].map((at) => answer[at] === MSGPACK_TRUE);
      const entry = {
        reply: new Raw(ownCopy(answer.subarray(4))),
        isFound,
        fromRoots: fromRoots && ownCopy(fromRoots),
      };
      this.#catchUp();
      if (mayKeep && generation === this.#generation) {
        const size = BYTES_PER_ENTRY + key.length + answer.length + (fromRoots?.length ?? 0);
        this.#replies.set(key, entry, { size, ttl: isProven ? 0 : UNPROVEN_MS });
      }
      return entry;
    });
  }

  #catchUp(): void {
    if (this.#refs.areCurrent()) return;
    this.#replies.clear();
    this.#generation = ++lastGeneration;
    this.#refs = this.#readRefs();
  }
}

/** A slice would keep the whole of a socket's buffer, or of Node's pool, alive. */
function ownCopy(bytes: Buffer): Buffer {
  return Buffer.from(new Uint8Array(bytes).buffer);
}
