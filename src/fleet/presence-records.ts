import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { type Runtime, repeat } from "../observability/runtime.js";
import { writeAtomic } from "../os/atomic-write.js";
import { inTimeSlices } from "../util/time-slices.js";
import { pack } from "../wire/codec.js";
import type { Presence } from "./presence.js";

/** For `presence_id_tracking`: keeps a fresh record of each connected minion in the bank that stock `salt-run manage.present` reads. */
export function recordPresence(parts: Runtime & { presence: Pick<Presence, "presentIds"> }): void {
  const { cachedir, presence_id_ttl } = parts.config.salt;
  const bank = join(cachedir, "presence");
  const writtenAt = new Map<string, number>();
  function* renew(): Generator<void> {
    for (const [id, at] of writtenAt) if (Date.now() / 1000 - at >= presence_id_ttl / 2) writtenAt.delete(id);
    for (const id of parts.presence.presentIds().filter((id) => !writtenAt.has(id))) {
      const ts = Math.floor(Date.now() / 1000);
      writtenAt.set(id, ts); // First, so that one record which cannot be written does not hold up the others.
      mkdirSync(bank, { recursive: true });
      yield writeAtomic(join(bank, `${id}.p`), pack({ ts }), { scratchDir: cachedir });
    }
  }
  repeat(parts, { what: "record presence", pauseMs: 1000, run: (stopping) => inTimeSlices(renew(), stopping) });
}
