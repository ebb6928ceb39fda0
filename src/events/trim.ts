import { unlessThrown } from "../util/errors.js";
import { type Packable, pack, Raw } from "../wire/codec.js";
import { entriesOf, Fields } from "../wire/fields.js";

const TRIMMED = new Raw(pack("VALUE_TRIMMED"));
const MAX_DEPTH = 8;
const SMALL_BYTES = 256;
const ESSENTIAL_FIELDS = new Set<Packable>(["cmd", "id", "jid", "fun", "retcode", "success", "_stamp"]);
/** For the marks that replace values. */
const SLACK_BYTES = 64 * 1024;

type Entry = [key: Packable, value: Raw];

export function trimEvent(data: Buffer, maxBytes: number): Buffer {
  return trimFields(unlessThrown(() => Fields.parse(data))?.toMap() ?? new Map(), maxBytes);
}

/**
 * Cuts an event down to about `maxBytes` as Salt does, by replacing its large values, and marks it.
 * Where small values add up to too much, whole fields go, largest first, so that `id` and `jid` survive.
 */
export function trimFields(fields: ReadonlyMap<Packable, Packable>, maxBytes: number): Buffer {
  const entries = [...fields].map(([key, value]): Entry => [key, asRaw(value)]);
  for (const share of [0.5, 0.1]) {
    const kept = withoutLargeValues(entries, maxBytes * share, { bytes: maxBytes }, 0);
    const trimmed = kept && marked(kept);
    if (trimmed && trimmed.length <= maxBytes) return trimmed;
  }
  const kept = new Map<Packable, Packable>(entries);
  let excess = entries.reduce((sum, [key, value]) => sum + sizeOf(key) + sizeOf(value), -maxBytes);
  for (const [key, value] of entries.toSorted(([, a], [, b]) => sizeOf(b) - sizeOf(a))) {
    if (excess <= 0 || sizeOf(value) < SMALL_BYTES) break;
    kept.set(key, TRIMMED);
    excess -= sizeOf(value);
  }
  const trimmed = marked(kept);
  if (trimmed.length <= maxBytes + SLACK_BYTES) return trimmed;
  // The bulk is in the names, or in their number. Passed on, it would cost every listener its connection.
  return marked(new Map([...kept].filter(([name]) => ESSENTIAL_FIELDS.has(name))));
}

/** Gives up as soon as what it keeps has used up the `room`, so that the rest of a huge map is never read. */
function withoutLargeValues(
  entries: Iterable<Entry>,
  maxValueBytes: number,
  room: { bytes: number },
  depth: number,
): Map<Packable, Packable> | undefined {
  const kept = new Map<Packable, Packable>();
  for (const [key, value] of entries) {
    const isLarge = sizeOf(value) > maxValueBytes;
    const inner = isLarge && depth < MAX_DEPTH ? entriesOf(value) : undefined;
    const left = inner ? withoutLargeValues(inner, maxValueBytes, room, depth + 1) : isLarge ? TRIMMED : value;
    room.bytes -= sizeOf(key) + (left instanceof Raw ? sizeOf(left) : 0);
    if (!left || room.bytes < 0) return undefined;
    kept.set(key, left);
  }
  return kept;
}

function marked(fields: Map<Packable, Packable>): Buffer {
  return pack(fields.set("brine_trimmed", true), "bus");
}

function asRaw(value: Packable): Raw {
  return value instanceof Raw ? value : new Raw(pack(value, "bus"));
}

function sizeOf(value: Packable): number {
  return asRaw(value).bytes.length;
}
