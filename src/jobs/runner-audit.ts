import { LRUCache } from "lru-cache";
import type { EventSockets } from "../events/sockets.js";
import type { Actor } from "../observability/audit.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr } from "../python-compat/builtins.js";
import { loggedTarget } from "../targeting/logged.js";
import { unlessThrown } from "../util/errors.js";
import { Fields } from "../wire/fields.js";
import type { RunningRunners } from "./running-runners.js";

const TAG = /^salt\/(run|wheel)\/([^/]+)\/new$/;
/** A function in one of the master's processes is reported over another socket, just before it fires its event. */
const REPORT_MS = 100;
const REMEMBERED = 10_000;

interface Parts extends Pick<Runtime, "audit"> {
  runners: Pick<RunningRunners, "on">;
  eventSockets: Pick<EventSockets, "on">;
}

/** Records each runner and wheel function: the master's own as they are reported, and `salt-run`'s by their events. */
export class RunnerAudit {
  readonly #reported = new LRUCache<string, true>({ max: REMEMBERED });
  readonly #callers = new LRUCache<number, Actor>({ max: REMEMBERED, ttl: 60_000 });

  constructor({ audit, runners, eventSockets }: Parts) {
    runners.on("started", ({ jid, fun, user, source, pid }, call) => {
      const [kind, ...name] = fun.split(".");
      const actor = { user: source === "minion" ? null : user, source: call?.caller || source };
      this.#reported.set(jid, true);
      this.#callers.set(pid, actor);
      const target = call?.target && loggedTarget(call.target, call.targetType);
      const facts = { target, jid, fun: name.join("."), arguments: () => call?.arguments ?? "" };
      audit.record({ event: kind === "wheel" ? kind : "runner", ...actor, ...facts });
    });
    eventSockets.on("written", ({ tag, data }) => {
      const [, kind, jid = ""] = TAG.exec(tag) ?? [];
      const event = kind ? Fields.parse(data) : undefined;
      if (!event) return;
      setTimeout(() => {
        if (this.#reported.has(jid)) return;
        const actor = { user: event.text("user") ?? null, source: "local" };
        const facts = { jid, fun: event.text("fun")?.replace(/^(runner|wheel)\./, "") };
        const args = () => unlessThrown(() => pyStr(event.value("fun_args") ?? [])) ?? "";
        audit.record({ event: kind === "wheel" ? kind : "runner", ...actor, ...facts, arguments: args });
      }, REPORT_MS);
    });
  }

  /** Who asked for the function that one of the master's processes began last. */
  callerIn(pid: number): Actor | undefined {
    return this.#callers.get(pid);
  }
}
