import { installMinionReports } from "./commands/minion-reports.js";
import { installPublish } from "./commands/publish.js";
import { installSignIn } from "./commands/sign-in.js";
import { Syndics } from "./commands/syndics.js";
import type { Master } from "./context.js";
import { installBatches } from "./features/batches.js";
import { installFiles } from "./features/files.js";
import { installJobCache } from "./features/job-cache.js";
import { installMine } from "./features/mine.js";
import { installMinionData } from "./features/minion-data.js";
import { installPeer } from "./features/peer.js";
import { installPillar } from "./features/pillar.js";
import { installPublishHealth } from "./features/publish-health.js";
import { installResources } from "./features/resources.js";
import { installRoots } from "./features/roots.js";
import { installUpkeep } from "./features/upkeep.js";
import { installWhy } from "./features/why.js";
import { installWorkers } from "./features/workers.js";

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
