/** The daemon's one argument, as JSON. */
export interface DaemonOptions {
  host: string;
  port: number;
  acceptQueue: number;
  keepAlive: boolean;
  keepAliveIdleMs: number;
  /** The number for its first subscriber. */
  firstConnection: number;
  handshakeMs: number;
  /** This and `highWaterMark` are off at 0. */
  timeoutMs: number;
  highWaterMark: number;
  backlogBytes: number;
}

/** The watchdog's subscriber is known by a secret name. It is in the environment, since anyone can read arguments. */
export const WATCHDOG_NAME_VARIABLE = "BRINE_WATCHDOG_NAME";

export interface PublishCommand {
  type: "publish";
  /** Ready for the wire. With `topics`, it is sent once for each, after that topic's frame. */
  frames: Buffer;
  topics?: string[] | undefined;
  /** Connections. Without them, it is for all that are admitted. */
  to?: number[] | undefined;
}

export type Instruction =
  | PublishCommand
  | { type: "admit"; connections: number[] }
  | { type: "beacon"; frames: Buffer; toAll: boolean }
  | { type: "close"; reason: CloseReason };

/** Master to daemon, over Node's IPC channel. They are carried out in order, and their sequence rises. */
export type DaemonCommand = Instruction & { sequence: number };

export const CLOSE_REASONS = [
  "closed",
  "timeout",
  "pub-hwm",
  "backlog-bytes",
  "protocol",
  "misnamed",
  "dropped",
  "daemon-ended",
] as const;
export type CloseReason = (typeof CLOSE_REASONS)[number];

export interface Arrival {
  connection: number;
  id: string | undefined;
  address: string;
  port: number;
  topics: string[];
}

export interface Closure {
  connection: number;
  reason: CloseReason;
  lastWritten: number;
  /** Publications that still waited for it in the daemon. */
  unwritten: number;
}

export interface Lag {
  connection: number;
  backlogBytes: number;
  slow: boolean;
}

/** Daemon to master, one JSON line each on its standard output. */
export type DaemonMessage =
  | { type: "bound"; address: string; rssBytes: number }
  | { type: "bind-failed"; code: string; message: string }
  | { type: "taking"; sequence: number }
  | { type: "changes"; arrivals: Arrival[]; closures: Closure[] }
  | { type: "lagging"; lags: Lag[] }
  /** `strays` counts the peers that were turned away before they subscribed, since the last report. */
  | { type: "vitals"; connections: number; strays: number; rssBytes: number };

export const VITALS_INTERVAL_MS = 1000;
export const CLOSE_LINGER_MS = 800;
