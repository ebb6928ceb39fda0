import { type Packable, pack, Raw } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";

const TRIMMED = "VALUE_TRIMMED";
const MAX_DEPTH = 8;
const SMALL_BYTES = 256;
const ESSENTIAL_FIELDS = ["cmd", "id", "jid", "fun", "retcode", "success", "_stamp"];
/** For the marks that replace values. */
const SLACK_BYTES = 64 * 1024;

/**
 * Cuts an event down to about `maxBytes` as Salt does, by replacing its large values, and marks it.
 * Where small values add up to too much, whole fields go, largest first, so that `id` and `jid` survive.
 */
export function trimEvent(data: Buffer, maxBytes: number): Buffer {
  const fields = tryParse(data);
  if (!fields) return pack({ brine_trimmed: true }, "bus");
  for (const share of [0.5, 0.1]) {
    const trimmed = pack(trimValues(fields, maxBytes * share, 0).set("brine_trimmed", true), "bus");
    if (trimmed.length <= maxBytes) return trimmed;
  }
  const entries = fields.toMap();
  let excess = data.length - maxBytes;
  for (const [key, value] of [...entries].sort(([, a], [, b]) => sizeOf(b) - sizeOf(a))) {
    if (excess <= 0 || sizeOf(value) < SMALL_BYTES) break;
    entries.set(key, TRIMMED);
    excess -= sizeOf(value);
  }
  const trimmed = pack(entries.set("brine_trimmed", true), "bus");
  if (trimmed.length <= maxBytes + SLACK_BYTES) return trimmed;
  // The bulk is in the names, or in their number. Passed on, it would cost every listener its connection.
  const essentials = ESSENTIAL_FIELDS.filter((name) => entries.has(name)).map((name) => [name, entries.get(name)]);
  return pack({ ...Object.fromEntries(essentials), brine_trimmed: true }, "bus");
}

function trimValues(fields: Fields, maxValueBytes: number, depth: number): Map<Packable, Packable> {
  const entries = fields.toMap();
  for (const [key, value] of entries) {
    if (sizeOf(value) <= maxValueBytes) continue;
    const inner = depth < MAX_DEPTH ? tryParse((value as Raw).bytes) : undefined;
    entries.set(key, inner ? trimValues(inner, maxValueBytes, depth + 1) : TRIMMED);
  }
  return entries;
}

function tryParse(bytes: Buffer): Fields | undefined {
  try {
    return Fields.parse(bytes);
  } catch {
    return undefined;
  }
}

function sizeOf(value: Packable): number {
  return value instanceof Raw ? value.bytes.length : 0;
}
