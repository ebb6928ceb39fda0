import { EventEmitter } from "node:events";
import { type Packable, pack, Raw } from "../wire/codec.js";
import type { BusEvent } from "./frames.js";
import { trimEvent, trimFields } from "./trim.js";

type EventData = Map<Packable, Packable> | { readonly [key: string]: Packable | undefined };

/**
 * A cluster passes `shared` events on as they are. `remote` ones came from another member, and `handled` ones from
 * the leader.
 */
export type EventScope = "shared" | "local" | "remote" | "handled";

/** An event's data as it was before trimming. Asking for the bytes of a large one may cost a copy. */
export interface WholeData {
  readonly wasTrimmed: boolean;
  bytes(): Buffer;
}

/** The master's events, inside the process. Each reaches every subscriber at once and in order. */
export class EventBus extends EventEmitter<{ event: [event: BusEvent, scope: EventScope] }> {
  readonly #maxEventBytes: number;
  readonly #stampZone: "+00:00" | "";

  constructor(
    maxEventBytes: number,
    /** Salt 3008 marks its time stamps as UTC, and earlier releases do not. */
    stampZone: "+00:00" | "",
  ) {
    super();
    this.setMaxListeners(0); // Each part subscribes once at the start, and there are more than Node's ten.
    this.#maxEventBytes = maxEventBytes;
    this.#stampZone = stampZone;
  }

  /** Adds `_stamp`, which changes a `Map`, and trims. */
  fire(tag: string, data: EventData, scope: EventScope = "shared", sender?: string): WholeData {
    const _stamp = `${new Date().toISOString().slice(0, -1)}000${this.#stampZone}`;
    // Not a spread, after which V8 makes a new hidden class for every object that gains a property.
    const stamped = data instanceof Map ? data.set("_stamp", _stamp) : Object.assign({}, data, { _stamp });
    let whole: Buffer | undefined;
    const bytes = () => (whole ??= pack(stamped, "bus"));
    // A copy of a large return would hold up every other minion, only to be cut down.
    if (stamped instanceof Map && rawBytes(stamped) > this.#maxEventBytes) {
      this.pass({ tag, data: trimFields(stamped, this.#maxEventBytes), sender }, scope);
      return { wasTrimmed: true, bytes };
    }
    this.passTrimmed({ tag, data: bytes(), sender }, scope);
    return { wasTrimmed: this.trims(bytes()), bytes };
  }

  trims(data: Buffer): boolean {
    return data.length > this.#maxEventBytes;
  }

  trimmed(event: BusEvent): BusEvent {
    return this.trims(event.data) ? { ...event, data: trimEvent(event.data, this.#maxEventBytes) } : event;
  }

  passTrimmed(event: BusEvent, scope: EventScope): void {
    this.pass(this.trimmed(event), scope);
  }

  /** For an event that was fired elsewhere. */
  pass(event: BusEvent, scope: EventScope): void {
    this.emit("event", event, scope);
  }
}

function rawBytes(fields: Map<Packable, Packable>): number {
  let total = 0;
  for (const value of fields.values()) if (value instanceof Raw) total += value.bytes.length;
  return total;
}
