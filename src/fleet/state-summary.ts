// Turns the result of a state run, which can be megabytes, into a few counts and names.
import { PyFloat, type Value } from "../python-compat/value.js";
import { unpack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { Cursor, Kind } from "../wire/scan.js";
import { masked, secretsIn, shortened } from "./masking.js";
import type { Run, StateNote } from "./report.js";
import type { StateCall } from "./state-calls.js";

const MAX_NOTES = 10;
const MAX_NAME_CHARS = 80;
const MAX_ERROR_BYTES = 4096;
const STATES_PER_STEP = 200;
const SCANNED_FIELDS = ["result", "changes", "comment", "duration", "__parallel__"] as const;
const SEPARATOR = "_|-";
const [NIL, FALSE, TRUE] = [0xc0, 0xc2, 0xc3];
const ALREADY_RUNNING = /^The function "[^"]*" is running as PID/;
const NO_STATES = Buffer.from("no_|-states_|-states_|-None");
const REQUISITE_FAILED = "One or more requisite failed";

export type Summary = Omit<Run, "jid" | "at" | "by">;

/** The minion's pillar. It is not `certain` if the master may have served a newer one than it holds. */
export type PillarLookup = () => { pillar: Value | undefined; certain: boolean };

/** One state, with only the fields read that every state needs. */
interface Scanned {
  key: Buffer;
  body: Buffer;
  /** The msgpack tag of `result`. */
  result: number | undefined;
  hasChanges: boolean;
  isParallel: boolean;
  isFollowOn: boolean;
  durationMs: number;
}

/** Gives nothing if no run took place: it was disabled, or another was under way. */
export function* summarize(call: StateCall, lookUpPillar: PillarLookup): Generator<void, Summary | undefined> {
  const { fun, highstate, result } = call;
  const cursor = new Cursor(result);
  cursor.step();
  const describer = new Describer(call, lookUpPillar);
  const counts = { total: 0, changed: 0, failed: 0 };
  if (cursor.kind !== Kind.map) {
    if (cursor.kind === Kind.array && cursor.size > 0) cursor.step();
    const text = cursor.kind === Kind.str || cursor.kind === Kind.bin ? textOf(cursor) : "";
    return ALREADY_RUNNING.test(text) ? undefined : withoutStates(call, describer.comment(text) || "no state ran");
  }

  const entries = cursor.size;
  const [causes, followOns, changes]: [Scanned[], Scanned[], Scanned[]] = [[], [], []];
  const keep = (list: Scanned[], state: Scanned) => list.length < MAX_NOTES && list.push(state);
  let [serialMs, parallelMs, pending] = [0, 0, 0];
  for (let index = 1; index <= entries; index++) {
    if (index % STATES_PER_STEP === 0) yield;
    const state = scanState(cursor);
    if (state?.result === undefined) continue;
    counts.total++;
    if (state.isParallel) parallelMs = Math.max(parallelMs, state.durationMs);
    else serialMs += state.durationMs;
    if (state.result === FALSE) {
      counts.failed++;
      keep(state.isFollowOn ? followOns : causes, state);
    } else if (state.hasChanges || state.result === NIL) {
      counts.changed++;
      if (state.result === NIL) pending++;
      keep(changes, state);
    }
  }
  if (entries > 0 && counts.total === 0) return undefined;
  if (entries === 1 && causes[0]?.key.equals(NO_STATES)) return withoutStates(call, "no top file matches it");

  // `test: True` in a minion's config shows only in states that would have changed, and none that did.
  const test = call.test ?? (pending > 0 && pending === counts.changed);
  const failedStates: StateNote[] = [];
  const changedStates: StateNote[] = [];
  for (const state of [...causes, ...followOns].slice(0, MAX_NOTES))
    yield void failedStates.push(describer.note(state));
  for (const state of changes) yield void changedStates.push(describer.note(state));
  const durationMs = Math.round(serialMs + parallelMs);
  return { fun, highstate, test, ok: counts.failed === 0, durationMs, ...counts, failedStates, changedStates };
}

function withoutStates({ fun, highstate, test = false }: StateCall, error: string): Summary {
  const nothing = { durationMs: 0, total: 0, changed: 0, failed: 0, failedStates: [], changedStates: [] };
  return { fun, highstate, test, ok: false, ...nothing, error };
}

const textOf = ({ bytes, contentAt, at }: Cursor): string =>
  bytes.toString("utf8", contentAt, Math.min(at, contentAt + MAX_ERROR_BYTES));

/** Which of `SCANNED_FIELDS` the cursor has just passed. Decoding each name would be half of the whole scan. */
function fieldName({ bytes, contentAt, at }: Cursor): (typeof SCANNED_FIELDS)[number] | undefined {
  for (const name of SCANNED_FIELDS) {
    if (name.length !== at - contentAt) continue;
    let same = 0;
    while (same < name.length && name.charCodeAt(same) === bytes[contentAt + same]) same++;
    if (same === name.length) return name;
  }
  return undefined;
}

/** Moves past one entry of the result. */
function scanState(cursor: Cursor): Scanned | undefined {
  const { bytes } = cursor;
  cursor.skip();
  const [key, bodyAt] = [bytes.subarray(cursor.contentAt, cursor.at), cursor.at];
  cursor.step();
  if (cursor.kind !== Kind.map) {
    cursor.at = bodyAt;
    cursor.skip();
    return undefined;
  }
  let [result, commentAt]: (number | undefined)[] = [];
  let [hasChanges, isParallel, durationMs] = [false, false, 0];
  for (let left = cursor.size; left > 0; left--) {
    cursor.skip();
    const name = fieldName(cursor);
    const valueAt = cursor.at;
    const values = cursor.skip();
    if (name === "result") result = bytes[valueAt];
    else if (name === "changes") hasChanges = values > 1;
    else if (name === "__parallel__") isParallel = bytes[valueAt] === TRUE;
    else if (name === "comment") commentAt = cursor.contentAt;
    else if (name === "duration" && values === 1) durationMs = milliseconds(unpack(bytes.subarray(valueAt, cursor.at)));
  }
  const comment = result === FALSE && commentAt ? bytes.toString("latin1", commentAt, commentAt + 64) : "";
  const isFollowOn = comment.startsWith(REQUISITE_FAILED);
  return { key, body: bytes.subarray(bodyAt, cursor.at), result, hasChanges, isParallel, isFollowOn, durationMs };
}

function milliseconds(value: Value): number {
  const ms = value instanceof PyFloat ? value.value : Number.parseFloat(String(value));
  return ms > 0 && ms < 1e10 ? ms : 0;
}

/** Decides what may be kept of a run's words. A run that changed nothing never makes it read the pillar. */
class Describer {
  readonly #call: StateCall;
  readonly #lookUpPillar: PillarLookup;
  #secrets: { values: Set<string>; complete: boolean } | undefined;

  constructor(call: StateCall, lookUpPillar: PillarLookup) {
    this.#call = call;
    this.#lookUpPillar = lookUpPillar;
  }

  /** A state's name is never kept, unless it is also its id. */
  note({ key, body, result }: Scanned): StateNote {
    const [module = "", ...rest] = key.toString("utf8").split(SEPARATOR);
    const [keyId = "", name = ""] = [rest[0], rest.slice(1, -1).join(SEPARATOR)];
    const fields = Fields.parse(body);
    const sls = fields?.text("__sls__");
    const { values, complete } = this.#known;
    const note: StateNote = { fun: shortened(rest.length > 2 ? `${module}.${rest.at(-1)}` : "?", MAX_NAME_CHARS) };
    if (sls) note.sls = shortened(sls, MAX_NAME_CHARS);
    // The id and the comment could hold a pillar value that is not known here.
    if (!complete) return note;
    // Such an id is a command line, and its arguments may be secrets from anywhere.
    const isCommand = keyId === name && module === "cmd";
    const id = masked(keyId, [values], sls);
    note.id = isCommand ? id.replace(/[\s=].*/s, " …") : id;
    const text = result === FALSE ? fields?.text("comment") : undefined;
    const comment = text && this.comment(text, name === note.id ? "" : name);
    if (comment) note.comment = comment;
    return note;
  }

  /** Empty if it could hold a pillar value that is not known here. */
  comment(text: string, stateName = ""): string {
    const { values, complete } = this.#known;
    return complete ? masked(text, [values, secretsIn(stateName)]) : "";
  }

  get #known() {
    if (!this.#secrets) {
      const { pillar, certain } = this.#lookUpPillar();
      const { argumentValues, choosesPillar } = this.#call;
      const values = secretsIn([pillar ?? null, ...argumentValues]);
      this.#secrets = { values, complete: certain && !choosesPillar };
    }
    return this.#secrets;
  }
}
