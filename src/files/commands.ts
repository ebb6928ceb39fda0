import type { Handover, Master } from "../master/context.js";
import { repeat } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { regexRefusal } from "../python-compat/regex.js";
import type { RootAccess } from "../roots/access.js";
import { type Packable, pack, Raw, unpack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { FILE_CALLS, type FileCommand, isConfined } from "./file-server.js";
import { masterOptions } from "./master-options.js";
import { PUSH_REFUSALS, pushQuota, receiveChunk } from "./pushed-files.js";

/** The file server, `cp.push`, and the other calls of a minion's state compiler. */
export function installFiles(master: Master, roots: RootAccess): void {
  const { config, minionCommands, handover, refusals } = master;
  for (const refusal of config.salt.file_ignore_regex.flatMap((pattern) => regexRefusal(pattern) ?? [])) {
    const facts = { where: config.origin("file_ignore_regex"), reason: refusal.message };
    master.log.warn(facts, "Skipping an invalid file_ignore_regex, as Salt does");
  }

  for (const cmd of Object.keys(FILE_CALLS) as FileCommand[]) {
    minionCommands.set(cmd, ({ load }) => {
      if (!handover.files) return serveRoots(roots, cmd, load);
      // The installed Salt may be older than the fixes of its own path checks.
      return isConfined(load) ? askSalt(handover.files, roots, cmd, load) : FILE_CALLS[cmd].nothing;
    });
  }

  minionCommands.set("_master_opts", async ({ load }) => {
    const names = handover.files
      ? unpack(await handover.files("_file_envs", pack({})))
      : [...roots.settings.files.roots.keys()].sort();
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

  if (config.salt.fileserver_events && roots.servesFiles) announceChanges(master, roots);
}

function serveRoots(roots: RootAccess, cmd: FileCommand, load: Fields): Packable | Promise<Packable> {
  let reply: Packable | Promise<Packable>;
  try {
    reply = FILE_CALLS[cmd].serve(roots.jobs.server, load);
  } catch (error) {
    return serveElsewhere(roots, cmd, load, error);
  }
  return reply instanceof Promise ? reply.catch((error) => serveElsewhere(roots, cmd, load, error)) : reply;
}

async function serveElsewhere(roots: RootAccess, cmd: FileCommand, load: Fields, error: unknown): Promise<Raw> {
  return new Raw(await roots.recover(error, "file", cmd, pack(load.toMap())));
}

/** Salt takes a root that it cannot read for an empty one, and waits for ever on one that hangs. So Brine goes first. */
async function askSalt(salt: NonNullable<Handover["files"]>, roots: RootAccess, cmd: FileCommand, load: Fields) {
  const asked = pack(load.toMap());
  const own = roots.servesFiles ? await roots.run("file", cmd, asked) : undefined;
  const isList = cmd.includes("_list");
  const brine = { listed: own && isList ? new Raw(own) : null, roots: roots.expanded(roots.settings.files.roots) };
  const reply = await salt(cmd, pack(load.toMap().set("brine", brine)));
  // The root may have gone while the call waited for a worker.
  if (own && !isList) await roots.run("file", "_file_find", asked);
  return new Raw(reply);
}

function announceChanges(master: Master, roots: RootAccess): void {
  const { roots_update_interval } = master.config.salt;
  const pauseMs = Math.max(1, roots_update_interval) * 1000;
  repeat(master, {
    what: "look for changes in file_roots",
    firstAfterMs: pauseMs,
    pauseMs,
    run: async () => master.bus.fire("salt/fileserver/roots/update", await roots.run("changes")),
  });
}
