import type { EventBus } from "../events/bus.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { regexRefusal } from "../python-compat/regex.js";
import type { Handler, MinionHandlers, MinionRequest } from "../transport/request/request.js";
import { type Packable, pack, Raw, unpack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import type { SaltDelegate } from "../workers/delegate.js";
import type { Reply } from "./contents.js";
import { FILE_CALLS, type FileCommand, type FileServer, isConfined } from "./file-server.js";
import { masterOptions } from "./master-options.js";
import { PushQuota } from "./push-quota.js";
import { PUSH_REFUSALS, receiveChunk } from "./pushed-files.js";
import type { FileSettings } from "./settings.js";

/** The way to `file_roots` that no hung mount can block; see roots/access.ts. */
interface FileRoots {
  readonly servesFiles: boolean;
  readonly settings: { files: FileSettings };
  readonly jobs: { server: FileServer };
  run(job: "file", cmd: FileCommand, load: Buffer): Promise<Buffer>;
  run(job: "changes"): Promise<Record<string, Packable>>;
  recover(error: unknown, job: "file", cmd: FileCommand, load: Buffer): Promise<Buffer>;
  expanded(roots: Map<string, string[]>): Map<string, string[]> | null;
}

interface Parts extends Runtime {
  delegate: SaltDelegate;
  bus: Pick<EventBus, "fire">;
}

/** The file server, `cp.push`, and the other calls of a minion's state compiler. */
export function fileCommands(parts: Parts, roots: FileRoots) {
  const { config, delegate, refusals } = parts;
  parts.followConfig(({ salt, origin }) => () => {
    for (const refusal of salt.file_ignore_regex.flatMap((pattern) => regexRefusal(pattern) ?? [])) {
      const facts = { where: origin("file_ignore_regex"), reason: refusal.message };
      parts.log.warn(facts, "Skipping an invalid file_ignore_regex, as Salt does");
    }
  });

  if (config.salt.fileserver_events && roots.servesFiles) {
    repeat(parts, {
      what: "look for changes in file_roots",
      pauseMs: Math.max(1, config.salt.roots_update_interval) * 1000,
      run: async () => parts.bus.fire("salt/fileserver/roots/update", await roots.run("changes")),
    });
  }
  const quota = new PushQuota(config);
  const reader =
    (cmd: FileCommand): Handler<MinionRequest> =>
    ({ load }) => {
      if (!delegate.files) return serveRoots(roots, cmd, load);
      // The installed Salt may be older than the fixes of its own path checks.
      return isConfined(load) ? askSalt(delegate.files, roots, cmd, load) : FILE_CALLS[cmd].nothing;
    };
  const readers = (Object.keys(FILE_CALLS) as FileCommand[]).map((cmd) => [cmd, reader(cmd)]);
  return {
    ...(Object.fromEntries(readers) as Record<FileCommand, Handler<MinionRequest>>),
    async _master_opts({ load }) {
      const names = delegate.files
        ? unpack(await delegate.files("_file_envs", pack({})))
        : [...roots.settings.files.roots.keys()].sort();
      if (!Array.isArray(names)) throw new Error("Salt's file server gave no list of environments");
      return masterOptions(config, names.map(pyStr), pyTruthy(load.value("env_only")));
    },
    _master_tops: async ({ id, load }) => (delegate.tops ? new Raw(await delegate.tops(id, pack(load.toMap()))) : {}),
    async _file_recv({ id, load }) {
      const refusal = await receiveChunk(config, quota, id, load);
      if (refusal) refusals.refused(`push-${refusal}`, `refused a pushed file: ${PUSH_REFUSALS[refusal]}`, { id });
      return refusal === undefined;
    },
  } satisfies MinionHandlers;
}

function serveRoots(roots: FileRoots, cmd: FileCommand, load: Fields): Reply {
  const inReader = async (error: unknown) => new Raw(await roots.recover(error, "file", cmd, pack(load.toMap())));
  try {
    const reply = FILE_CALLS[cmd].serve(roots.jobs.server, load);
    return reply instanceof Promise ? reply.catch(inReader) : reply;
  } catch (error) {
    return inReader(error);
  }
}

/** Salt takes a root that it cannot read for an empty one, and waits for ever on one that hangs. So Brine reads first. */
async function askSalt(salt: NonNullable<SaltDelegate["files"]>, roots: FileRoots, cmd: FileCommand, load: Fields) {
  const asked = pack(load.toMap());
  const own = roots.servesFiles ? await roots.run("file", cmd, asked) : undefined;
  const isList = cmd.includes("_list");
  const brine = { listed: own && isList ? new Raw(own) : null, roots: roots.expanded(roots.settings.files.roots) };
  const reply = await salt(cmd, pack(load.toMap().set("brine", brine)));
  // The root may have gone while the call waited for a worker.
  if (own && !isList) await roots.run("file", "_file_find", asked);
  return new Raw(reply);
}
