import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { Session } from "../../../client/session.js";
import type { Config } from "../../../config/config.js";
import { askMaster } from "../../../control/client.js";
import { loadResolvedConfig } from "../../../workers/sdb.js";
import { diagnoseTarget } from "../../silence.js";
import { asArguments, type Flags } from "./drop-ins.js";
import type { Site } from "./swap.js";

/** This very installation of brine-master, whatever systemd's PATH holds. */
export const PROGRAM = [process.execPath, fileURLToPath(new URL("../../../bin/brine-master.js", import.meta.url))];

/** A round is short, since the next one asks those that missed it. */
const REPEATED_PING = { timeoutSeconds: 3, gatherSeconds: 1 };

/** The site of a master that is started with these flags. Its config is read at the first need. */
export function siteOf(flags: Flags, interrupted: AbortSignal): Site {
  let loaded: Config | undefined;
  const config = (): Config => {
    loaded ??= loadResolvedConfig(flags["config-dir"]);
    return flags.user ? { ...loaded, salt: { ...loaded.salt, user: flags.user } } : loaded;
  };
  return {
    // In a process of its own, because the check gives up root.
    async check() {
      const args = [...PROGRAM.slice(1), ...asArguments(flags), "check", "--for-swap"];
      const [status] = await once(spawn(process.execPath, args, { stdio: "inherit" }), "exit");
      return status === 0;
    },
    async ping(ids) {
      const target = ids ? { tgt: ids, tgtType: "list", ...REPEATED_PING } : { tgt: "*", tgtType: "glob" };
      const job = await new Session(config(), () => {}).publishAndFollow({ ...target, fun: "test.ping" });
      const stop = () => job.stop();
      interrupted.addEventListener("abort", stop);
      const answered = [];
      for await (const { id } of job) answered.push(id);
      interrupted.removeEventListener("abort", stop);
      return answered;
    },
    brinePid: async () => (await askMaster<{ pid: number }>(config(), "status").catch(() => undefined))?.pid,
    async explain(ids) {
      const diagnoses = await diagnoseTarget(config(), { tgt: ids, tgtType: "list" });
      return new Map(diagnoses.map(({ id, detail }) => [id, detail]));
    },
  };
}
