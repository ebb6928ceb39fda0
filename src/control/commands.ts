import type { Secrets } from "../auth/secrets.js";
import type { Deliveries } from "../jobs/delivery/deliveries.js";
import type { ReturnStore } from "../jobs/return-store.js";
import { isKeyFileName } from "../keys/folders.js";
import type { Runtime } from "../observability/runtime.js";
import { BrineError } from "../util/errors.js";
import type { Control } from "./server.js";
import { answerWhy, type WhyParts } from "./why.js";

export interface RoleForControl {
  readonly holdReason: string | undefined;
  /** Resolves when what the key folders say of these ids holds on every master that is ready. */
  keysInForce(ids: string[]): Promise<void>;
}

interface Parts extends WhyParts {
  audit: Runtime["audit"];
  role: RoleForControl;
  secrets: Pick<Secrets, "requestRotation">;
  returnStore: Pick<ReturnStore, "whole">;
  deliveries: Pick<Deliveries, "liveStatesOf" | "waitingJobs" | "cancel">;
  forgetRoot(path: string): string[];
}

/** What Brine's commands may ask of the running master. */
export function addControlCommands(control: Control, parts: Parts): void {
  const { config, keys, secrets, presence, role, returnStore, deliveries, audit } = parts;
  control.handle("why", answerWhy(parts));
  control.handle("present", () => presence.presentIds().map((id) => [id, presence.addressOf(id) ?? null]));
  control.handle("forget-root", ({ path }, caller) => {
    audit.record({ event: "control", ...caller, command: "forget-root", target: String(path) });
    return { forgotten: parts.forgetRoot(String(path)) };
  });
  // brine-run answers in its own process.
  control.handle("audit-runner", ({ fun, words }, caller) => {
    audit.record({ event: "runner", ...caller, fun, arguments: () => JSON.stringify(words) });
  });
  control.handle("whole-return", ({ jid, id }) => {
    const data = returnStore.whole.get(String(jid), String(id));
    return data && { msgpack: data.toString("base64") };
  });
  control.handle("delivery", ({ jid }) => deliveries.liveStatesOf(String(jid)));
  control.handle("waiting-jobs", () => deliveries.waitingJobs());
  control.handle("cancel-job", ({ jid, ids }, caller) => {
    const only = Array.isArray(ids) ? ids.map(String) : undefined;
    audit.record({ event: "control", ...caller, command: "cancel", target: only?.join(","), jid: String(jid) });
    return deliveries.cancel(String(jid), only);
  });
  control.handle("sync-keys", ({ ids, rotate }) => {
    const changed = Array.isArray(ids) ? ids.map(String).filter(isKeyFileName) : [];
    keys.confirm(changed);
    if (rotate === true && !config.salt.rotate_aes_key) secrets.requestRotation();
    return role.keysInForce(changed);
  });
}

interface Drainable {
  readonly phase: string;
  drain(force: boolean): Promise<void>;
  resume(): void;
}

export function addDrainCommands(
  control: Control,
  master: Drainable,
  { log, audit }: Pick<Runtime, "log" | "audit">,
): void {
  control.handle("drain", async ({ force }, caller) => {
    await master.drain(force === true);
    audit.record({ event: "control", ...caller, command: "drain" });
    log.warn('draining: readiness fails until "brine-master resume"');
    return { phase: master.phase };
  });
  control.handle("resume", (_args, caller) => {
    master.resume();
    if (master.phase !== "ready") {
      throw new BrineError("MASTER_STOPPING", "the master is stopping, and cannot resume");
    }
    audit.record({ event: "control", ...caller, command: "resume" });
    log.warn("resumed");
    return { phase: master.phase };
  });
}
