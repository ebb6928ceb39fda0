import { pyStr } from "../python-compat/builtins.js";
import { type Packable, pack, Raw, unpack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { SaltDelegate } from "../workers/delegate.js";
import type { Reply } from "./contents.js";
import { FILE_CALLS, type FileCommand, type FileServer, isConfined } from "./file-server.js";
import { GitReplies } from "./git-replies.js";
import type { FileSettings } from "./settings.js";

/** The way to `file_roots` that no hung mount can block; see roots/access.ts. */
export interface FileRoots {
  readonly servesFiles: boolean;
  readonly settings: { files: FileSettings };
  readonly jobs: { server: FileServer };
  run(job: "file", cmd: FileCommand, load: Buffer): Promise<Buffer>;
  run(job: "changes"): Promise<Record<string, Packable>>;
  recover(error: unknown, job: "file", cmd: FileCommand, load: Buffer): Promise<Buffer>;
  expanded(roots: Map<string, string[]>): Map<string, string[]> | null;
}

export function serveRoots(roots: FileRoots, cmd: FileCommand, load: Fields): Reply {
  const inReader = async (error: unknown) => new Raw(await roots.recover(error, "file", cmd, pack(load.toMap())));
  try {
    const reply = FILE_CALLS[cmd].serve(roots.jobs.server, load);
    return reply instanceof Promise ? reply.catch(inReader) : reply;
  } catch (error) {
    return inReader(error);
  }
}

const isGit = (backend: string) => backend === "git" || backend === "gitfs";
const isList = (cmd: FileCommand) => cmd.includes("_list");

/** Goes on at once if it can, since a promise shows in the cost of a small file. */
function andThen<T>(value: T | Promise<T>, next: (value: T) => Reply): Reply {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Serves a site whose `fileserver_backend` names more than `roots`. */
export class Backends {
  readonly #salt: NonNullable<SaltDelegate["files"]>;
  readonly #roots: FileRoots;
  readonly #names: readonly string[];
  /** Null if nothing may be kept. Undefined until a worker has said where the repositories are. */
  #git: GitReplies | null | undefined;
  #opening: Promise<unknown> | undefined;

  constructor(names: readonly string[], salt: NonNullable<SaltDelegate["files"]>, roots: FileRoots) {
    this.#salt = salt;
    this.#roots = roots;
    this.#names = names;
    this.#git = names.some(isGit) ? undefined : null;
  }

  serve(cmd: FileCommand, load: Fields): Reply {
    // The installed Salt may be older than the fixes of its own path checks.
    if (!isConfined(load)) return FILE_CALLS[cmd].nothing;
    const git = this.#git;
    if (git === undefined) return this.#openGit().then(() => this.serve(cmd, load));
    if (git === null) return this.#askSalt(cmd, load);
    if (cmd !== "_file_envs" && !isList(cmd)) return this.#serveFile(git, cmd, load, 0);
    const areAllKnown = this.#names.every((name) => name === "roots" || isGit(name));
    return areAllKnown ? this.#list(git, cmd, load) : this.#askSalt(cmd, load);
  }

  #openGit(): Promise<unknown> {
    this.#opening ??= this.#salt("git_layout", pack({}))
      .then((answer) => {
        const layout = unpack(answer);
        const [environmentList, ...repositories] = Array.isArray(layout) ? layout.map(pyStr) : [];
        this.#git = environmentList === undefined ? null : new GitReplies(environmentList, repositories);
      })
      .finally(() => {
        this.#opening = undefined;
      });
    return this.#opening;
  }

  /** The first back end that has the file serves it. */
  #serveFile(git: GitReplies, cmd: FileCommand, load: Fields, position: number): Reply {
    const name = this.#names[position] ?? "";
    const isLast = position === this.#names.length - 1;
    const next = () => this.#serveFile(git, cmd, load, position + 1);
    if (isGit(name)) {
      const answer = this.#fromGit(git, cmd, load, { only_git: true });
      return andThen(answer, ({ reply, isFound }) => (isFound || isLast ? reply : next()));
    }
    if (name !== "roots") return this.#askSalt(cmd, load);
    return andThen(isLast || this.#isInRoots(load), (has) => (has ? serveRoots(this.#roots, cmd, load) : next()));
  }

  #isInRoots(load: Fields): boolean | Promise<boolean> {
    try {
      return this.#roots.jobs.server.has(load);
    } catch (error) {
      const found = this.#roots.recover(error, "file", "_file_find", pack(load.toMap()));
      return found.then((reply) => Boolean(Fields.parse(reply)?.text("path")));
    }
  }

  async #list(git: GitReplies, cmd: FileCommand, load: Fields): Promise<Raw> {
    const own = await this.#readRoots(cmd, load);
    return (await this.#fromGit(git, cmd, load, this.#aboutRoots(cmd, own), own)).reply;
  }

  #fromGit(git: GitReplies, cmd: FileCommand, load: Fields, notes: Record<string, Packable>, fromRoots?: Buffer) {
    const ask = (fields: Map<Packable, Packable>, git_generation: number) =>
      this.#salt(cmd, pack(fields.set("brine", { ...notes, git_generation })));
    return git.get(cmd, load, ask, fromRoots);
  }

  /** Salt takes a root that it cannot read for an empty one, and waits for ever on one that hangs. So Brine reads first. */
  async #askSalt(cmd: FileCommand, load: Fields): Promise<Raw> {
    const own = await this.#readRoots(cmd, load);
    const reply = await this.#salt(cmd, pack(load.toMap().set("brine", this.#aboutRoots(cmd, own))));
    // The root may have gone while the call waited for a worker.
    if (!isList(cmd)) await this.#readRoots("_file_find", load);
    return new Raw(reply);
  }

  async #readRoots(cmd: FileCommand, load: Fields): Promise<Buffer | undefined> {
    return this.#roots.servesFiles ? this.#roots.run("file", cmd, pack(load.toMap())) : undefined;
  }

  #aboutRoots(cmd: FileCommand, own: Buffer | undefined): Record<string, Packable> {
    const roots = this.#roots;
    return { listed: own && isList(cmd) ? new Raw(own) : null, roots: roots.expanded(roots.settings.files.roots) };
  }
}
