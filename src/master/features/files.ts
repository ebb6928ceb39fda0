import { findChanges } from "../../files/changes.js";
import { FileServer, isConfined, NO_CHUNK, NO_FILE } from "../../files/file-server.js";
import { masterOptions } from "../../files/master-options.js";
import { PUSH_REFUSALS, pushQuota, receiveChunk } from "../../files/pushed-files.js";
import { Roots } from "../../files/roots.js";
import { inTimeSlices } from "../../time-slices.js";
import { type Packable, pack, Raw, unpack } from "../../wire/codec.js";
import type { Fields } from "../../wire/fields.js";
import { pyStr, pyTruthy } from "../../wire/python.js";
import type { Master } from "../context.js";
import { repeat } from "../repeat.js";

type FileCall = [cmd: string, serve: (load: Fields) => Packable | Promise<Packable>, nothing: Packable];

/** The file server, `cp.push`, and the other calls of a minion's state compiler. */
export function installFiles(master: Master): void {
  const { config, minionCommands, handover, refusals } = master;
  const roots = new Roots(config, master.log);
  const server = new FileServer(config, roots);

  const calls: FileCall[] = [
    ["_file_envs", (load) => server.environments(load), []],
    ["_file_find", (load) => server.find(load), NO_FILE],
    ["_file_hash", (load) => server.hash(load), ""],
    ["_file_hash_and_stat", (load) => server.hashAndStat(load), ["", null]],
    ["_serve_file", (load) => server.serve(load), NO_CHUNK],
    ["_file_list", (load) => server.list("files", load), []],
    ["_dir_list", (load) => server.list("folders", load), []],
    ["_file_list_emptydirs", (load) => server.list("emptyFolders", load), []],
    ["_symlink_list", (load) => server.links(load), {}],
  ];
  for (const [cmd, serve, nothing] of calls) {
    minionCommands.set(cmd, ({ load }) => {
      if (!handover.files) return serve(load);
      // The installed Salt may be older than the fixes of its own path checks.
      return isConfined(load) ? handover.files(cmd, pack(load.toMap())).then((reply) => new Raw(reply)) : nothing;
    });
  }

  minionCommands.set("_master_opts", async ({ load }) => {
    const names = handover.files ? unpack(await handover.files("_file_envs", pack({}))) : roots.environments();
    if (!Array.isArray(names)) throw new Error("Salt's file server gave no list of environments");
    return masterOptions(config, names.map(pyStr), pyTruthy(load.value("env_only")));
  });

  minionCommands.set("_master_tops", async ({ id, load }) =>
    handover.tops ? new Raw(await handover.tops(id, pack(load.toMap()))) : {},
  );

  const quota = pushQuota(config);
  minionCommands.set("_file_recv", async ({ id, load }) => {
    const refusal = await receiveChunk(config, quota, id, load);
    if (refusal) refusals.refused(`push-${refusal}`, `refused a pushed file: ${PUSH_REFUSALS[refusal]}`, { id });
    return refusal === undefined;
  });

  if (config.salt.fileserver_events) announceChanges(master, roots);
}

function announceChanges(master: Master, roots: Roots): void {
  const { cachedir, roots_update_interval } = master.config.salt;
  const pauseMs = Math.max(1, roots_update_interval) * 1000;
  repeat(master, {
    what: "look for changes in file_roots",
    firstAfterMs: pauseMs,
    pauseMs,
    async run(stopping) {
      if (master.handover.files) return; // Then Salt updates its backends, and fires this event itself.
      master.bus.fire("salt/fileserver/roots/update", await inTimeSlices(findChanges(roots, cachedir), stopping));
    },
  });
}
