// Node cannot tell who is at the other end of a Unix socket, so this calls the C library.
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import type * as Koffi from "koffi";
import { readOrEmpty } from "./proc.js";
import { readProcess } from "./processes.js";

const SOL_SOCKET = 1;
const SO_PEERCRED = 17;
const NO_LOGIN = 0xffff_ffff;

export interface SocketPeer {
  pid: number;
  uid: number;
  /** The account of whoever started it, through `sudo` or `su` too. Just `uid` once the process is gone. */
  startedBy: number;
}

let getsockopt: ((...args: unknown[]) => number) | undefined;

/** Synchronous, since a command may exit right after it has written. */
export function peerOf(socket: Socket): SocketPeer | undefined {
  getsockopt ??= (createRequire(import.meta.url)("koffi") as typeof Koffi)
    .load(null)
    .func("int getsockopt(int fd, int level, int name, void *value, void *length)");
  const descriptor = (socket as Socket & { _handle?: { fd: number } })._handle?.fd ?? -1;
  const credentials = new Uint32Array(3);
  if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, credentials, Uint32Array.of(credentials.byteLength)) < 0) return;
  const [pid = 0, uid = 0] = credentials;
  return { pid, uid, startedBy: starterOf(pid, uid) };
}

/** `SUDO_USER` does not serve: Salt's commands write their title over their environment. */
function starterOf(pid: number, uid: number): number {
  const loginUid = Number(readOrEmpty(`/proc/${pid}/loginuid`) || NO_LOGIN);
  for (let each = readProcess(pid); each; each = readProcess(each.parentPid)) {
    if (each.uid !== 0 && each.uid !== uid) return each.uid;
  }
  return loginUid === NO_LOGIN ? uid : loginUid;
}
