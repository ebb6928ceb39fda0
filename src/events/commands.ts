import { signatureHolds } from "../jobs/signed-return.js";
import type { Syndics } from "../jobs/syndics.js";
import type { Master, MinionRequest } from "../master/context.js";
import { clipped } from "../observability/refusals.js";
import type { Packable } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { isJobProgress, isWholeTag, minionMayFire } from "./minion-tags.js";

/** What minions tell the master unasked: returns, events, and the wish to be forgotten. */
export function installMinionReports(master: Master, syndics: Syndics): void {
  master.minionCommands.set("_return", (request) => receiveReturn(master, request));
  master.minionCommands.set("_minion_event", (request) => receiveEvents(master, syndics, request));
  master.minionCommands.set("revoke_auth", (request) => revokeOwnKey(master, request));
}

function receiveReturn(master: Master, { id, load }: MinionRequest): Packable {
  const { config, keys, refusals } = master;
  if (config.salt.require_minion_sign_messages && !load.has("sig")) {
    refusals.refused("unsigned-return", "dropped a return: require_minion_sign_messages is on", { id });
    return false;
  }
  if (load.has("sig") && !signatureHolds(load, keys.accepted(id)?.publicKey, master.algorithms.signing)) {
    const dropped = config.salt.drop_messages_signature_fail;
    refusals.refused("bad-signature", "the signature of a return is wrong", { id, dropped });
    if (dropped) return false;
  }
  const from = load.has("resource_id") ? (load.text("resource_id") ?? "") : id;
  // The name becomes part of a tag.
  if (from !== id && !(speaksFor(master, id, from) && isWholeTag(from))) {
    refusals.refused("foreign-resource", "dropped a return for another's resource", { id, resource: clipped(from) });
    return false;
  }
  load.delete("resource_id");
  master.returns.accept(from, load, id);
  return null;
}

function receiveEvents(master: Master, syndics: Syndics, { id, load, each }: MinionRequest): null | Promise<null> {
  const fire = (tag: string, data: Fields): void => {
    // Reactors take `id` in the data for the sender.
    const named = data.text("id");
    const isForeign = named !== undefined && !speaksFor(master, id, named);
    const impersonates = isForeign && (isJobProgress(tag) || isKnown(master, named));
    if (!impersonates && minionMayFire(tag, (other) => speaksFor(master, id, other)))
      master.bus.fire(tag, data.toMap(), "shared", id);
    else {
      const message = "dropped a minion's event: it has a reserved tag or speaks for another minion";
      master.refusals.refused("reserved-tag", message, { id, tag: clipped(tag) });
    }
  };
  if (!load.has("events")) {
    const tag = load.text("tag");
    if (tag !== undefined && load.has("data")) fire(tag, load);
    return null;
  }
  const pretag = load.text("pretag");
  if (pretag && !isWholeTag(pretag)) {
    master.refusals.refused("reserved-tag", "dropped a minion's events: their pretag cannot start a tag", { id });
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

function revokeOwnKey(master: Master, { id, load }: MinionRequest): Packable {
  if (!master.config.salt.allow_minion_key_revoke) {
    master.refusals.refused("revoke", "a minion asked to revoke its key, but allow_minion_key_revoke is off", { id });
    return load.toMap();
  }
  master.keys.delete(id);
  master.bus.fire("salt/key", { result: true, act: "delete", id });
  return true;
}

function speaksFor({ data, keys }: Master, id: string, other: string): boolean {
  return other === id || data.resources.manager(other, keys.acceptedIds) === id;
}

function isKnown({ data, keys }: Master, id: string): boolean {
  return keys.acceptedIds.has(id) || data.resources.manager(id, keys.acceptedIds) !== undefined;
}
