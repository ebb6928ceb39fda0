import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import type { EventBus } from "../events/bus.js";
import { isWholeTag, syndicMayFire } from "../events/minion-tags.js";
import type { Presence } from "../fleet/presence.js";
import { isKeyFileName } from "../keys/folders.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import type { MinionRequest } from "../transport/request/request.js";
import { unlessMissing } from "../util/errors.js";
import { type Packable, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { JobCache } from "./cache.js";
import { isValidJid } from "./cache-layout.js";
import type { CacheQuota } from "./cache-quota.js";
import type { Returns } from "./returns.js";

const SHARED_FIELDS = ["master_id", "fun", "fun_args", "out"];
const SAMPLE_SIZE = 3;

/** Whether a `publish` comes from this host's syndic, which always says what the user above may run. */
export function isRelayed(load: Fields): boolean {
  return load.fields("kwargs")?.has("auth_list") ?? false;
}

/** With no `brine.syndics`, those that a stock master has recorded are taken, so that a swap needs no new setting. */
export function syndicIds({ salt, brine }: Config): readonly string[] {
  if (brine.syndics.length > 0 || !salt.order_masters) return brine.syndics;
  return unlessMissing(() => readdirSync(join(salt.cachedir, "syndics"))) ?? [];
}

interface Parts extends Runtime {
  bus: EventBus;
  keys: Pick<MinionKeys, "acceptedIds">;
  presence: Pick<Presence, "isConnected">;
  jobCache: JobCache;
  quota: CacheQuota;
  returns: Pick<Returns, "acceptRelayed">;
}

/** The syndics below this master. They speak for other minions, so the site has to name them. */
export class Syndics {
  readonly #folder: string;
  /** A few of the minions that each syndic last reported. */
  readonly #samples = new Map<string, string[]>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#folder = join(parts.config.salt.cachedir, "syndics");

    if (parts.config.salt.order_masters) this.#followOtherMembers();
    if (parts.config.raw.get("syndic_mode") === "cluster") this.#nameMinionsUnderJid();
  }

  admit(id: string): boolean {
    if (syndicIds(this.#parts.config).includes(id)) return true;
    this.#parts.refusals.refused("not-a-syndic", "refused a relay: the id is not listed in brine.syndics", { id });
    return false;
  }

  /** For a caller: the syndics that get each job, with minions through which it can find out whether they work. */
  describe(): Map<string, string[]> | undefined {
    const { config, keys } = this.#parts;
    if (!config.salt.order_masters) return undefined;
    const ids = syndicIds(config);
    return new Map(ids.filter((id) => keys.acceptedIds.has(id)).map((id) => [id, this.#samples.get(id) ?? []]));
  }

  /** A syndic drops the reply to a job that it relays, so the caller above can only learn by an event why it was not sent. */
  reportUnsent(load: Fields, refusal: string | undefined): void {
    const jid = load.text("jid");
    if (!isValidJid(jid) || !isRelayed(load)) return;
    if (refusal === undefined) this.#parts.bus.fire(`salt/job/${jid}/unmatched`, { jid, minions: [] });
    else this.#parts.bus.fire(`salt/job/${jid}/error`, { jid, error: { message: refusal } });
  }

  relayEvent(id: string, tag: string, data: Fields): void {
    const { bus } = this.#parts;
    if (!isWholeTag(tag) || tag.includes("salt/reactors/manage")) return;
    bus.fire(`syndic/${id}/${tag}`, data.toMap(), "shared", id);
    if (syndicMayFire(tag) && !this.#namesOwnMinion(id, data.text("id"))) bus.fire(tag, data.toMap(), "shared", id);
    this.#noteMinions(id, data);
  }

  /** In a cluster, a syndic tells only one member which minions it expects. */
  #followOtherMembers(): void {
    this.#parts.bus.on("event", ({ tag, data, sender }, scope) => {
      if ((scope !== "remote" && scope !== "handled") || !sender || !tag.startsWith(`syndic/${sender}/`)) return;
      if (syndicIds(this.#parts.config).includes(sender)) this.#noteMinions(sender, Fields.parse(data) as Fields);
    });
  }

  #noteMinions(id: string, data: Fields): void {
    const { jobCache } = this.#parts;
    const [jid, listed] = [data.text("jid"), data.value("minions")];
    const minions = Array.isArray(listed) ? listed.filter((minion) => typeof minion === "string") : [];
    if (jid === undefined || !isValidJid(jid) || minions.length === 0) return;
    this.#samples.set(id, minions.slice(0, SAMPLE_SIZE));
    if (!jobCache.hasJob(jid) && !this.#parts.quota.takeJob(id, pack(minions).length)) return;
    jobCache.addMinions(jid, minions, id);
  }

  /** In that mode a syndic before 3008 passes a job's minions on only from an event that is tagged with the bare jid. */
  #nameMinionsUnderJid(): void {
    const { bus } = this.#parts;
    bus.on("event", ({ tag, data }) => {
      const [, jid] = /^salt\/job\/(\d{20}(?:_\d+)?)\/(?:new|unmatched)$/.exec(tag) ?? [];
      if (jid) bus.fire(jid, { minions: Fields.parse(data)?.raw("minions") ?? [] }, "local");
    });
  }

  /** Answers `_syndic_return`. */
  receiveReturns({ id, load }: MinionRequest): Packable {
    if (!this.admit(id)) return false;
    for (const batch of load.items("load")?.map((item) => Fields.parse(item.bytes)) ?? [load]) {
      if (batch) this.#receiveBatch(id, batch);
    }
    // Stock `salt` waits for syndics only if it finds one recorded here.
    if (!existsSync(join(this.#folder, id))) {
      mkdirSync(this.#folder, { recursive: true });
      writeFileSync(join(this.#folder, id), "");
    }
    return null;
  }

  #receiveBatch(syndic: string, batch: Fields): void {
    const { jobCache, quota, returns, refusals } = this.#parts;
    const [jid, job, results] = [batch.text("jid"), batch.fields("load"), batch.fields("return")];
    if (jid === undefined || !isValidJid(jid) || !results) return;
    if (job?.has("fun") && !jobCache.hasJob(jid)) {
      const record = pack(job.toMap());
      if (quota.takeJob(results.names()[0] ?? syndic, record.length)) jobCache.saveJob(jid, record, []);
    }
    for (const id of results.names()) {
      const result = results.fields(id);
      if (!result || !isKeyFileName(id) || this.#namesOwnMinion(syndic, id)) {
        refusals.refused("relayed-id", "dropped a relayed return for an id out of reach", { syndic, id: clipped(id) });
        continue;
      }
      const load = result.toMap().set("jid", jid).set("id", id);
      for (const name of SHARED_FIELDS) if (batch.has(name)) load.set(name, batch.raw(name) ?? null);
      returns.acceptRelayed(id, Fields.parse(pack(load)) as Fields, syndic);
    }
  }

  /** A minion that is connected here speaks for itself. */
  #namesOwnMinion(syndic: string, id: string | undefined): boolean {
    return id !== undefined && id !== syndic && this.#parts.presence.isConnected(id);
  }
}
