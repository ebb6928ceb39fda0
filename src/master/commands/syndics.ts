import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isWholeTag, syndicMayFire } from "../../events/minion-tags.js";
import { isValidJid } from "../../jobs/cache.js";
import { isKeyFileName } from "../../keys/folders.js";
import { clipped } from "../../refusals.js";
import { type Packable, pack } from "../../wire/codec.js";
import { Fields } from "../../wire/fields.js";
import type { Master, MinionRequest } from "../context.js";

const SHARED_FIELDS = ["master_id", "fun", "fun_args", "out"];

/** The syndics below this master. They speak for other minions, so the site has to name them. */
export class Syndics {
  private readonly folder: string;

  constructor(private readonly master: Master) {
    this.folder = join(master.config.salt.cachedir, "syndics");
    master.minionCommands.set("_syndic_return", (request) => this.receiveReturns(request));
  }

  /** With no `brine.syndics`, those that a stock master has recorded are taken, so that a swap needs no new setting. */
  admit(id: string): boolean {
    const { salt, brine } = this.master.config;
    const recorded = brine.syndics.length === 0 && salt.order_masters && existsSync(join(this.folder, id));
    if (recorded || brine.syndics.includes(id)) return true;
    this.master.refusals.refused("not-a-syndic", "refused a relay: the id is not listed in brine.syndics", { id });
    return false;
  }

  relayEvent(id: string, tag: string, data: Fields): void {
    const { bus, jobCache } = this.master;
    if (!isWholeTag(tag) || tag.includes("salt/reactors/manage")) return;
    bus.fire(`syndic/${id}/${tag}`, data.toMap());
    if (syndicMayFire(tag) && !this.namesOwnMinion(id, data.text("id"))) bus.fire(tag, data.toMap());
    const [jid, minions] = [data.text("jid"), data.value("minions")];
    if (jid === undefined || !isValidJid(jid) || !Array.isArray(minions)) return;
    jobCache.addMinions(
      jid,
      minions.filter((minion) => typeof minion === "string"),
      id,
    );
  }

  private receiveReturns({ id, load }: MinionRequest): Packable {
    if (!this.admit(id)) return false;
    for (const batch of load.items("load")?.map((item) => Fields.parse(item.bytes)) ?? [load]) {
      if (batch) this.receiveBatch(id, batch);
    }
    // Stock `salt` waits for syndics only if it finds one recorded here.
    if (!existsSync(join(this.folder, id))) {
      mkdirSync(this.folder, { recursive: true });
      writeFileSync(join(this.folder, id), "");
    }
    return null;
  }

  private receiveBatch(syndic: string, batch: Fields): void {
    const { jobCache, returns, refusals } = this.master;
    const [jid, job, results] = [batch.text("jid"), batch.fields("load"), batch.fields("return")];
    if (jid === undefined || !isValidJid(jid) || !results) return;
    if (job?.has("fun") && !jobCache.hasJob(jid)) jobCache.saveJob(jid, pack(job.toMap()), []);
    for (const id of results.names()) {
      const result = results.fields(id);
      if (!result || !isKeyFileName(id) || this.namesOwnMinion(syndic, id)) {
        refusals.refused("relayed-id", "dropped a relayed return for an id out of reach", { syndic, id: clipped(id) });
        continue;
      }
      const load = result.toMap().set("jid", jid).set("id", id);
      for (const name of SHARED_FIELDS) if (batch.has(name)) load.set(name, batch.raw(name) ?? null);
      returns.accept(id, Fields.parse(pack(load)) as Fields);
    }
  }

  /** A minion that is connected here speaks for itself. */
  private namesOwnMinion(syndic: string, id: string | undefined): boolean {
    return id !== undefined && id !== syndic && this.master.presence.isConnected(id);
  }
}
