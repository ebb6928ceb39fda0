import type { Checks } from "../observability/checks.js";
import type { MinionKeys } from "./minion-keys.js";

/** A folder that fails stops readiness. Single files that fail are a warning, until no accepted key is left. */
export function addKeyChecks(checks: Checks, keys: MinionKeys): void {
  const { pkiDir } = keys.folders;
  const files = () => {
    const { count, code } = keys.unreadable;
    const detail = count > 0 ? `${count} key files in ${pkiDir} cannot be read (${code})` : "all can be read";
    return { ok: count === 0, detail };
  };
  checks.add({ name: "key_files", affects: "nothing", read: files });
  checks.add({
    name: "key_folders",
    affects: "readiness",
    read() {
      if (keys.trouble) return { ok: false, detail: keys.trouble.message };
      const { count } = keys.unreadable;
      return count > 0 && count >= keys.acceptedIds.size ? files() : { ok: true, detail: "in place" };
    },
  });
}
