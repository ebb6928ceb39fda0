// Node cannot tell who is at the other end of a Unix socket, so this calls the C library.
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import type * as Koffi from "koffi";
import { readOrEmpty } from "./proc.js";

const SOL_SOCKET = 1;
const SO_PEERCRED = 17;
const NO_LOGIN = 0xffff_ffff;

export interface SocketPeer {
  pid: number;
  uid: number;
  /** Known only while the process lives, and if this one may read its environment. */
  sudoUser: string | undefined;
  /** Who logged in. `sudo` and `su` do not change it. */
  loginUid: number | undefined;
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
  const sudoUser = /(?:^|\0)SUDO_USER=([^\0]+)/.exec(readOrEmpty(`/proc/${pid}/environ`))?.[1];
  const loginUid = Number(readOrEmpty(`/proc/${pid}/loginuid`) || NO_LOGIN);
  return { pid, uid, sudoUser, loginUid: loginUid === NO_LOGIN ? undefined : loginUid };
}
