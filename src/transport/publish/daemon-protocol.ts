import type { SocketOptions, XPublisher } from "zeromq";

/** The daemon's one argument, as JSON. */
export interface DaemonOptions {
  endpoint: string;
  socket: SocketOptions<XPublisher>;
}

/** Master to daemon, over Node's IPC channel. Parcels are numbered from 1. */
export type DaemonCommand = { type: "publish"; parcel: number; messages: Buffer[][] } | { type: "close" };

/** Daemon to master, one JSON line each on its standard output. */
export type DaemonMessage =
  | { type: "bound"; endpoint: string; rssBytes: number }
  | { type: "bind-failed"; code: string; message: string }
  | { type: "taking"; parcel: number }
  | { type: "queued"; overflowed: boolean }
  | { type: "vitals"; subscriptions: number; arrivals: number; rssBytes: number };

export const VITALS_INTERVAL_MS = 1000;
export const CLOSE_LINGER_MS = 1000;
