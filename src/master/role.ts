import type { Secrets } from "../auth/secrets.js";
import type { RoleForControl } from "../control/commands.js";
import type { ServiceEvents } from "../events/start-services.js";
import type { DeliveryLog } from "../jobs/delivery/log.js";
import type { JobSender } from "../jobs/publication.js";
import type { ClusterGate } from "../requests/dispatch.js";
import type { RootAccess } from "../roots/access.js";
import type { RequestListener } from "../transport/request/listener.js";

/** All that differs between a lone master (lone.ts) and a member of a cluster (cluster/member.ts). */
export interface Role extends JobSender, ClusterGate, RoleForControl {
  readonly secrets: Secrets;
  readonly delivery: DeliveryLog;
  feedServices(services: ServiceEvents): void;
  /** From now on, compares the roots and the config with those of any other members. */
  watchDrift(roots: RootAccess): void;
  /** Called just before the request port opens. */
  start(listener: RequestListener): Promise<void>;
  /** Calls `failReadiness` when it is time to. Rejects if draining would be unwise and is not forced. */
  drain(force: boolean, failReadiness: () => void): Promise<void>;
  resume(): void;
  /** The first step of a stop, while the ports still serve. */
  leave(): Promise<void>;
  /** The last step of a stop. */
  close(): Promise<void>;
}
