import { installSignIn } from "../auth/sign-in.js";
import { installWhy } from "../control/why.js";
import { installMinionReports } from "../events/commands.js";
import { installFiles } from "../files/commands.js";
import { installBatches } from "../jobs/batches/launch.js";
import { installJobCache } from "../jobs/cache-upkeep.js";
import { installPeer } from "../jobs/peer-commands.js";
import { installPublish } from "../jobs/publish.js";
import { Syndics } from "../jobs/syndics.js";
import { installUpkeep } from "../keys/upkeep.js";
import { installMine } from "../mine/commands.js";
import { installResources } from "../minion-data/register-resources.js";
import { installMinionData } from "../minion-data/upkeep.js";
import { installPillar } from "../pillar/service.js";
import { installRoots } from "../roots/start.js";
import { installPublishHealth } from "../transport/publish/health.js";
import { installWorkers } from "../workers/delegate.js";
import type { Master } from "./context.js";

/** Fills the two command tables, before the request port opens. */
export async function installFeatures(master: Master): Promise<void> {
  await installWorkers(master);
  installSignIn(master);
  const syndics = new Syndics(master);
  installPublish(master, { batches: installBatches(master), syndics });
  installMinionReports(master, syndics);
  const roots = installRoots(master);
  installPillar(master, roots);
  installMinionData(master);
  installMine(master);
  installPeer(master);
  installResources(master);
  installPublishHealth(master);
  installUpkeep(master);
  installWhy(master);
  installFiles(master, roots);
  installJobCache(master);
}
