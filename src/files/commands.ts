import type { EventBus } from "../events/bus.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { regexRefusal } from "../python-compat/regex.js";
import type { Handler, MinionHandlers, MinionRequest } from "../transport/request/request.js";
import { pack, Raw, unpack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { SaltDelegate } from "../workers/delegate.js";
import { Backends, type FileRoots, serveRoots } from "./backends.js";
import { FILE_CALLS, type FileCommand } from "./file-server.js";
import { masterOptions } from "./master-options.js";
import { PUSH_REFUSALS, type PushedFiles } from "./pushed-files.js";

const NO_FIELDS = Fields.parse(pack({})) as Fields;

interface Parts extends Runtime {
  delegate: SaltDelegate;
  bus: Pick<EventBus, "fire">;
  pushedFiles: Pick<PushedFiles, "receive">;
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
  const listed = config.raw.get("fileserver_backend");
  const backends =
    delegate.files && new Backends(Array.isArray(listed) ? listed.map(pyStr) : [], delegate.files, roots);
  const reader =
    (cmd: FileCommand): Handler<MinionRequest> =>
    ({ load }) =>
      backends ? backends.serve(cmd, load) : serveRoots(roots, cmd, load);
  const readers = (Object.keys(FILE_CALLS) as FileCommand[]).map((cmd) => [cmd, reader(cmd)]);
  return {
    ...(Object.fromEntries(readers) as Record<FileCommand, Handler<MinionRequest>>),
    async _master_opts({ load }) {
      const names = backends
        ? unpack(pack(await backends.serve("_file_envs", NO_FIELDS)))
        : [...roots.settings.files.roots.keys()].sort();
      if (!Array.isArray(names)) throw new Error("Salt's file server gave no list of environments");
      return masterOptions(config, names.map(pyStr), pyTruthy(load.value("env_only")));
    },
    _master_tops: async ({ id, load }) => (delegate.tops ? new Raw(await delegate.tops(id, pack(load.toMap()))) : {}),
    async _file_recv({ id, load }) {
      const refusal = await parts.pushedFiles.receive(id, load);
      if (refusal) refusals.refused(`push-${refusal}`, `refused a pushed file: ${PUSH_REFUSALS[refusal]}`, { id });
      return refusal === undefined;
    },
  } satisfies MinionHandlers;
}
