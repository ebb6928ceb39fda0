import type { EventBus } from "../events/bus.js";

const RETURN_TAG = /^salt\/job\/([^/]+)\/ret\/(.+)$/s;

/** Gives an empty map from jid to reader. While a reader is in it, it gets each return event of that job. */
export function returnReaders(bus: EventBus) {
  const readers = new Map<string, (id: string, event: Buffer) => void>();
  bus.on("event", ({ tag, data }) => {
    if (readers.size === 0) return;
    const [, jid = "", id = ""] = RETURN_TAG.exec(tag) ?? [];
    readers.get(jid)?.(id, data);
  });
  return readers;
}
