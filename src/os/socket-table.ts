import { open } from "node:fs/promises";
import { SocketAddress } from "node:net";
import { endianness } from "node:os";

/** In the kernel's numbering, which starts at 1. */
const STATES = [
  "ESTABLISHED",
  "SYN_SENT",
  "SYN_RECV",
  "FIN_WAIT1",
  "FIN_WAIT2",
  "TIME_WAIT",
  "CLOSE",
  "CLOSE_WAIT",
  "LAST_ACK",
  "LISTEN",
  "CLOSING",
] as const;
const ZERO_WINDOW_TIMER = "04";

/** One row of the kernel's table. An IPv4 peer of an IPv6 socket is given in its IPv4 form. */
export interface TcpSocket {
  localAddress: string;
  remoteAddress: string;
  remotePort: number;
  state: (typeof STATES)[number];
  /** Written by the owner and not yet acknowledged by the peer. */
  sendQueueBytes: number;
  /** Bytes that the owner has not read; for a listener, connections that it has not accepted. */
  receiveQueue: number;
  /** The peer has stopped reading, or has stopped acknowledging. */
  blocked: boolean;
  uid: number;
  /** Appears as `socket:[inode]` in the owner's /proc/PID/fd. 0 where no process has the socket. */
  inode: number;
}

/**
 * Every TCP socket of this network namespace whose local port is `port`, in any state and both families.
 * Undefined where the table cannot be read: not on Linux, no /proc, or no descriptor left.
 * `onlyUnacknowledged` leaves out all but open connections with data that the peer has not acknowledged.
 */
export async function socketsOnPort(
  port: number,
  { onlyUnacknowledged = false } = {},
): Promise<TcpSocket[] | undefined> {
  const hexPort = port.toString(16).toUpperCase().padStart(4, "0");
  const wanted = new RegExp(`^ *\\d+: (\\w+:${hexPort} ${onlyUnacknowledged ? "\\S+ 01 (?!0{8})" : ""}.*)`, "gm");
  const [v4, v6] = await Promise.allSettled([readTable("/proc/net/tcp", wanted), readTable("/proc/net/tcp6", wanted)]);
  if (v4.status === "rejected") return undefined;
  if (v6.status === "fulfilled") return v4.value.concat(v6.value);
  return v6.reason.code === "ENOENT" ? v4.value : undefined;
}

/** Piece by piece: with a large fleet the table has megabytes, and the event loop must not wait for them. */
async function readTable(path: string, wanted: RegExp): Promise<TcpSocket[]> {
  const sockets: TcpSocket[] = [];
  const buffer = Buffer.allocUnsafe(65_536);
  const file = await open(path);
  try {
    for (let unfinished = ""; ; ) {
      const { bytesRead } = await file.read(buffer, 0, buffer.length, null);
      if (bytesRead === 0) return sockets;
      const text = unfinished + buffer.toString("latin1", 0, bytesRead);
      const end = text.lastIndexOf("\n") + 1;
      for (const [, row = ""] of text.slice(0, end).matchAll(wanted)) sockets.push(parseRow(row));
      unfinished = text.slice(end);
    }
  } finally {
    await file.close();
  }
}

function parseRow(row: string): TcpSocket {
  const columns = row.split(/[ :]+/, 13);
  const [local, , remote, remotePort, state, sendQueue, receiveQueue, timer, , retransmits, uid, , inode] = columns;
  return {
    localAddress: parseAddress(local),
    remoteAddress: parseAddress(remote),
    remotePort: hex(remotePort),
    state: STATES[hex(state) - 1] ?? "SYN_RECV",
    sendQueueBytes: hex(sendQueue),
    receiveQueue: hex(receiveQueue),
    blocked: timer === ZERO_WINDOW_TIMER || hex(retransmits) > 0,
    uid: Number(uid),
    inode: Number(inode),
  };
}

function hex(digits = ""): number {
  return Number.parseInt(digits, 16);
}

/** The kernel prints an address as 32-bit words in the host's byte order. */
function parseAddress(digits = ""): string {
  const bytes = Buffer.from(digits, "hex");
  if (endianness() === "LE") bytes.swap32();
  if (bytes.length === 4) return bytes.join(".");
  const groups = bytes.toString("hex").replace(/.{4}(?!$)/g, "$&:");
  if (groups.startsWith("0000:0000:0000:0000:0000:ffff:")) return bytes.subarray(12).join(".");
  return new SocketAddress({ address: groups, family: "ipv6" }).address;
}
