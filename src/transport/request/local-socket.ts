import { join } from "node:path";
import type { Config } from "../../config/config.js";

/** A second way in to the request listener, so that a command need not queue behind a fleet that is connecting. */
export function localRequestPath(config: Config): string {
  // No longer than Salt's own socket names, so it fits wherever they do.
  return join(config.salt.sock_dir, "brine_request.ipc");
}
