import type { Socket } from "node:net";
import { LRUCache } from "lru-cache";
import type { EventSockets } from "../events/sockets.js";
import type { Actor } from "../observability/audit.js";
import { attempting } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { peerOf, type SocketPeer } from "../os/socket-peer.js";
import { systemUsers } from "../os/users.js";
import { Fields } from "../wire/fields.js";
import type { KeyChange, MinionKeys } from "./minion-keys.js";

/** A command changes the folders and fires `salt/key`, and the master may learn of either first. */
const PAIRING_MS = 3000;
const MAX_UNPAIRED = 200_000;
/** Releases differ in the event's `act`. */
const ACTIONS = new Map<string | undefined, KeyChange["action"]>([
  ["accept", "accepted"],
  ["accepted", "accepted"],
  ["reject", "rejected"],
  ["rejected", "rejected"],
  ["delete", "deleted"],
]);

interface Parts extends Pick<Runtime, "audit" | "log" | "onStop"> {
  keys: MinionKeys;
  eventSockets: Pick<EventSockets, "on">;
  runnerAudit: { callerIn(pid: number): Actor | undefined };
}

/** Records each change of a minion's key once, with its user where a command announced it. */
export function auditKeyChanges({ audit, log, keys, eventSockets, runnerAudit, onStop }: Parts): void {
  const attempt = attempting(log, "could not find out who changed a key", "warn");
  const announced = new LRUCache<string, true>({ max: MAX_UNPAIRED, ttl: PAIRING_MS });
  const unannounced = new Map<string, { timer: NodeJS.Timeout; record(): void }>();
  const nameOf = userNamer();

  keys.on("changed", ({ id, action, source }) => {
    const entry = { event: "key", user: null, source: source ?? "key folder", target: id, action } as const;
    const change = `${action} ${id}`;
    const isOfUnknownKey =
      action === "pending" || (source !== undefined && action !== "accepted" && action !== "deleted");
    if (isOfUnknownKey) return audit.recordLimited(`${action}-key`, entry);
    if (source) return audit.record(entry);
    if (announced.has(change)) return void announced.delete(change);
    const record = () => {
      clearTimeout(unannounced.get(change)?.timer);
      unannounced.delete(change);
      audit.record(entry);
    };
    unannounced.get(change)?.record();
    unannounced.set(change, { timer: setTimeout(record, PAIRING_MS), record });
  });
  keys.on("replaced", () =>
    audit.record({ event: "key", user: null, source: "key folder", action: "folder replaced" }),
  );
  onStop(() => {
    for (const { record } of unannounced.values()) record();
  });

  const actorOf = async (writer: Socket, user: string | undefined): Promise<Actor> => {
    if (user) return { user, source: "local" };
    const peer = attempt(() => peerOf(writer));
    // A wheel function's start is reported over another socket, which has been read by the next turn.
    await new Promise(setImmediate);
    return (peer && runnerAudit.callerIn(peer.pid)) ?? { user: peer ? await nameOf(peer) : null, source: "local" };
  };
  eventSockets.on("written", ({ tag, data }, writer) => {
    const event = tag === "salt/key" ? Fields.parse(data) : undefined;
    const [id, action] = [event?.text("id"), ACTIONS.get(event?.text("act"))];
    if (id === undefined || !action) return;
    const change = `${action} ${id}`;
    clearTimeout(unannounced.get(change)?.timer);
    if (!unannounced.delete(change)) announced.set(change, true);
    void actorOf(writer, event?.text("user")).then((actor) =>
      audit.record({ event: "key", ...actor, target: id, action }),
    );
  });
}

/** Names a process's user as Salt does: `sudo_alice` for one that alice runs under another account. */
function userNamer(): (peer: SocketPeer) => Promise<string> {
  const names = new LRUCache<number, string>({
    max: 100,
    ttl: 60_000,
    async fetchMethod(wanted) {
      const users = await systemUsers([String(wanted)]).catch(() => []);
      return [...users].find(([, { uid }]) => uid === wanted)?.[0] ?? String(wanted);
    },
  });
  return async ({ uid, startedBy }) =>
    `${startedBy === uid || startedBy === 0 ? "" : "sudo_"}${await names.fetch(startedBy)}`;
}
