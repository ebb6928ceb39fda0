import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import type { MinionRequest } from "../transport/request/request.js";
import { Fields } from "../wire/fields.js";
import type { EventBus } from "./bus.js";
import { isJobProgress, isWholeTag, minionMayFire } from "./minion-tags.js";

interface Parts extends Runtime {
  bus: EventBus;
  keys: { readonly acceptedIds: ReadonlySet<string> };
  /** The minion that manages a resource. */
  managerOf(id: string): string | undefined;
  syndics: { admit(id: string): boolean; relayEvent(id: string, tag: string, data: Fields): void };
}

/** Answers `_minion_event`. */
export function receiveEvents(parts: Parts, { id, load, each }: MinionRequest): null | Promise<null> {
  const { syndics, keys, managerOf } = parts;
  const speaksFor = (other: string): boolean => other === id || managerOf(other) === id;
  const fire = (tag: string, data: Fields): void => {
    // Reactors take `id` in the data for the sender.
    const named = data.text("id");
    const isForeign = named !== undefined && !speaksFor(named);
    const impersonates =
      isForeign && (isJobProgress(tag) || keys.acceptedIds.has(named) || managerOf(named) !== undefined);
    if (!impersonates && minionMayFire(tag, speaksFor)) parts.bus.fire(tag, data.toMap(), "shared", id);
    else {
      const message = "dropped a minion's event: it has a reserved tag or speaks for another minion";
      parts.refusals.refused("reserved-tag", message, { id, tag: clipped(tag) });
    }
  };
  if (!load.has("events")) {
    const tag = load.text("tag");
    if (tag !== undefined && load.has("data")) fire(tag, load);
    return null;
  }
  const pretag = load.text("pretag");
  if (pretag && !isWholeTag(pretag)) {
    parts.refusals.refused("reserved-tag", "dropped a minion's events: their pretag cannot start a tag", { id });
    return null;
  }
  return each(load.items("events") ?? [], (item) => {
    const event = Fields.parse(item.bytes);
    const tag = event?.text("tag");
    const data = event?.has("data") ? event.fields("data") : event;
    if (tag === undefined || !data) return;
    if (pretag === `syndic/${id}` && syndics.admit(id)) syndics.relayEvent(id, tag, data);
    else for (const its of pretag ? [tag, `${pretag}/${tag}`] : [tag]) fire(its, data);
  });
}
