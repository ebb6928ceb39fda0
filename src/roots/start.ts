import { RootHistory } from "../files/disk/history.js";
import { attempting } from "../observability/log.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { BrineError } from "../util/errors.js";
import { clearSaltFileCaches } from "../workers/file-caches.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { RootAccess } from "./access.js";
import { keepConfigured, loadHistory, saveHistory } from "./stored-history.js";
import { RootWatch } from "./watch.js";

const SAVE_DELAY_MS = 200;
const WATCH_INTERVAL_MS = 2000;

/** The guarded way to `file_roots` and `pillar_roots`, and the check on them. */
export function startRoots(parts: Runtime & { salt: SaltInstall | undefined }) {
  const { config, log } = parts;
  const { cachedir } = config.salt;
  const attempt = attempting(log, "could not record which roots exist", "warn");
  let saving: NodeJS.Timeout | undefined;
  const save = () => {
    clearTimeout(saving);
    saving = undefined;
    attempt(() => saveHistory(cachedir, history));
  };
  const history = new RootHistory(() => {
    saving ??= setTimeout(save, SAVE_DELAY_MS);
  });
  const first = parts.onReload((next, changed) => {
    const adopt = access.prepare(next);
    return () => {
      adopt();
      keepConfigured(history, access.roots);
      watch.stop();
      watch = new RootWatch(access, log);
      watch.tryAll();
      save();
      return changed.includes("file_roots") && clearSaltFileCaches(cachedir);
    };
  });
  const access: RootAccess = new RootAccess(first, parts.salt, history);
  if (!loadHistory(cachedir, history, access.roots)) {
    log.warn("the record of which roots have existed is damaged, and is begun anew");
  }

  let watch = new RootWatch(access, log);
  access.onFault = (fault) => watch.note(fault);
  watch.tryAll();
  repeat(parts, { what: "check the roots", pauseMs: WATCH_INTERVAL_MS, run: () => watch.tryAll() });
  save();
  parts.checks.add({ name: "roots", affects: "nothing", read: () => watch.check() });
  const forget = (path: string): string[] => {
    const forgotten = history.forget(path);
    if (forgotten.length === 0) {
      throw new BrineError("ROOT_UNKNOWN", `the master remembers no root or mount at or below ${path}`);
    }
    saveHistory(cachedir, history);
    log.warn({ forgotten }, "forgot that these roots and mounts have existed");
    watch.tryAll();
    return forgotten;
  };
  parts.onStop(() => {
    watch.stop();
    access.stop();
    if (saving) save();
  });
  return { access, forget };
}
