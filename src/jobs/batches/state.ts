// A batch as Salt 3008 stores it in `.batch.p` and tells of it in `salt/batch/<jid>/*`. Times are seconds since the epoch.
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { compareText, numberOf } from "../../python-compat/text.js";
import { type Dict, dict, isDict, PyFloat, type Value } from "../../python-compat/value.js";
import type { BatchSummary } from "./summary.js";

/** A cooling-off time that never ends. */
const NEVER = 1e12;

export interface BatchState {
  readonly jid: string;
  /** All that Salt stores. The fields below are newer than their copies in here. */
  readonly stored: Dict;
  readonly size: number;
  readonly waitSeconds: number;
  readonly timeoutSeconds: number;
  readonly gatherSeconds: number;
  /** The batch halts once this many minions have failed or fallen silent. */
  readonly maxFailures: number;
  pending: string[];
  /** When each was sent the job. */
  readonly active: Map<string, number>;
  readonly done: Dict;
  /** The silent minions, each with `timeout`, or `down` if it was silent already when the targets were pinged. */
  readonly failed: Dict;
  /** When each slot that was given up may be filled again. */
  freeAt: number[];
  lastProgress: number;
  haltedReason: string | undefined;
}

export const nowSeconds = (): number => Date.now() / 1000;

export function secondsIn(value: Value | undefined, byDefault = 0): number {
  const seconds = Number(numberOf(value));
  return Number.isFinite(seconds) && seconds >= 0 ? seconds : byDefault;
}

const listIn = (value: Value | undefined): Value[] => (Array.isArray(value) ? value : []);
export const idsIn = (value: Value | undefined): string[] => listIn(value).map(pyStr);
const dictIn = (value: Value | undefined): Dict => (isDict(value) ? value : new Map());

export function decodeState(jid: string, stored: Dict): BatchState {
  const own = stored.get("brine");
  const times = isDict(own) ? own : stored;
  return {
    jid,
    stored,
    size: Math.max(1, Math.floor(secondsIn(stored.get("batch_size")))),
    waitSeconds: secondsIn(stored.get("batch_wait")),
    timeoutSeconds: secondsIn(stored.get("timeout"), 60),
    gatherSeconds: secondsIn(stored.get("gather_job_timeout"), 10),
    maxFailures: secondsIn(stored.get("brine_max_failures"), Number.POSITIVE_INFINITY),
    pending: idsIn(stored.get("pending")),
    active: new Map([...dictIn(stored.get("active"))].map(([id, at]) => [pyStr(id), secondsIn(at)])),
    done: dictIn(stored.get("done")),
    failed: dictIn(stored.get("failed")),
    freeAt: listIn(times.get("wait")).map((at) => secondsIn(at)),
    lastProgress: secondsIn(times.get("last_progress")),
    haltedReason: pyTruthy(stored.get("halted")) ? pyStr(stored.get("halted_reason") ?? null) : undefined,
  };
}

/**
 * A stock master fires the rest of any batch that it finds, however old, and with its own rights. So under Salt's
 * `wait` every slot cools off for ever, and the true times go under a key that Salt keeps and does not read.
 */
export function encodeState(state: BatchState): Dict {
  const lastProgress = new PyFloat(state.lastProgress);
  const changing = dict({
    pending: state.pending,
    active: new Map([...state.active].map(([id, at]) => [id, new PyFloat(at)])),
    done: state.done,
    failed: state.failed,
    wait: state.pending.length > 0 && !isOver(state) ? new Array(state.size).fill(NEVER) : [],
    last_progress: lastProgress,
    halted: state.haltedReason !== undefined,
    halted_reason: state.haltedReason ?? null,
    brine: dict({ wait: state.freeAt.map((at) => new PyFloat(at)), last_progress: lastProgress }),
  });
  return new Map([...state.stored, ...changing]);
}

export function isOver({ haltedReason, pending, active }: BatchState): boolean {
  return haltedReason !== undefined || pending.length + active.size === 0;
}

export function summarize(state: BatchState): BatchSummary {
  const { stored, failed } = state;
  const failedAs = (wanted: string) => [...failed].filter(([, reason]) => reason === wanted).map(([id]) => pyStr(id));
  return {
    user: pyStr(stored.get("user") ?? ""),
    minions: idsIn(stored.get("all_minions")),
    pending: state.pending,
    down: failedAs("down"),
    silent: failedAs("timeout"),
    halted: state.haltedReason ?? null,
    isOver: isOver(state),
  };
}

export type BatchEventKind = "new" | "progress" | "complete" | "halted";

export function eventData(kind: BatchEventKind, state: BatchState): Dict {
  const { jid, stored, pending, active } = state;
  const copied = (...names: string[]) => names.map((name) => [name, stored.get(name) ?? null] as const);
  const total = listIn(stored.get("all_minions")).length;
  const counts = { completed: state.done.size, failed: state.failed.size };
  const duration = new PyFloat(nowSeconds() - secondsIn(stored.get("created"), nowSeconds()));
  const own = {
    new: () => new Map([["total_minions", total], ...copied("batch_size", "driver", "created")]),
    progress: () =>
      dict({
        total,
        ...counts,
        active: active.size,
        pending: pending.length,
        iter: null,
        last_progress: new PyFloat(state.lastProgress),
      }),
    complete: () => dict({ ...counts, total_minions: total, duration }),
    halted: () =>
      dict({
        reason: state.haltedReason,
        ...counts,
        abandoned_active: [...active.keys()].sort(compareText),
        abandoned_pending: pending,
        duration,
      }),
  };
  return new Map<Value, Value>([["jid", jid], ...copied("fun", "tgt", "tgt_type", "user"), ...own[kind]()]);
}
