import { handOverKeys, type WithheldKey } from "../../auth/access-keys.js";
import { askMaster, type MasterPlace } from "../../control/client.js";
import type { ReloadOutcome } from "../../master/reload.js";
import { visible } from "../../util/visible-text.js";

/** Above the time that `sdb://` values may take, and below systemd's limit for a reload. */
const RELOAD_TIMEOUT_MS = 85_000;

/** Rejects, with the place of the fault, if the master has kept its config. */
export async function reload(place: MasterPlace): Promise<void> {
  type Reply = ReloadOutcome & { withheld_keys: WithheldKey[] };
  const reply = await askMaster<Reply>(place, "reload", {}, RELOAD_TIMEOUT_MS);
  const { applied, awaiting_restart } = reply;
  const unreadable = handOverKeys(reply.withheld_keys).map(
    (user) => `${user} cannot read their key file until root runs "brine-master reload"`,
  );
  for (const warning of [...reply.warnings, ...unreadable]) console.error(`warning: ${visible(warning)}`);
  console.log(visible(applied.length > 0 ? `reloaded: ${applied.join(", ")}` : "reloaded: nothing to apply"));
  if (awaiting_restart.length > 0) console.log(visible(`awaiting a restart: ${awaiting_restart.join(", ")}`));
}
