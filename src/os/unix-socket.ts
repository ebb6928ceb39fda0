import { once } from "node:events";
import { chmodSync, rmSync } from "node:fs";
import type { Server } from "node:net";

/** The caller holds the lock on `sock_dir`, so a socket already at `path` is a dead master's. */
export async function listenOnPath(server: Server, path: string, mode = 0o600): Promise<void> {
  rmSync(path, { force: true });
  const umask = process.umask(0o177); // The socket is never open to others, not even before the chmod.
  server.listen(path);
  process.umask(umask);
  await once(server, "listening");
  chmodSync(path, mode); // A default ACL on the folder overrides the umask.
}
