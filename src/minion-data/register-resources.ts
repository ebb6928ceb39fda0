import type { EventBus } from "../events/bus.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { pyTruthy } from "../python-compat/builtins.js";
import type { MinionRequest } from "../transport/request/request.js";
import { type Packable, pack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { MAX_MINION_DATA_BYTES, type MinionDataCache } from "./cache.js";
import { type DeclaredResource, isValidResource } from "./resources.js";

const MAX_RESOURCES_PER_MINION = 10_000;

interface Parts extends Runtime {
  data: MinionDataCache;
  keys: Pick<MinionKeys, "acceptedIds">;
  bus: Pick<EventBus, "fire">;
}

/** Salt 3008's resources: things that a minion manages, and that can be targeted as if they were minions. */
export function registerResources(parts: Parts, { id, load }: MinionRequest): Packable {
  const { config, data, bus, keys, refusals } = parts;

  const types = load.fields("resources");
  if (!types) return {};
  const refuse = (): false => {
    const limits = `${MAX_RESOURCES_PER_MINION} resources and ${MAX_MINION_DATA_BYTES} bytes`;
    refusals.refused("resource-size", `refused resources: a minion may register at most ${limits}`, { id });
    return false;
  };
  const names = namesIn(types);
  if (names.length > MAX_RESOURCES_PER_MINION || load.byteLength > MAX_MINION_DATA_BYTES) return refuse();
  const grainsByName = config.salt.minion_data_cache ? load.fields("resource_grains") : undefined;
  const declared: DeclaredResource[] = [];
  for (const { type, id: resource } of names) {
    const name = `${type}:${resource}`;
    if (isValidResource(type, resource)) {
      const grains = grainsByName?.fields(name)?.toMap().set("resource_id", resource);
      declared.push({ type, id: resource, grains: grains && pack(grains) });
    } else {
      refusals.refused("resource-id", "passed over a resource: its name is not valid", { id, name: clipped(name) });
    }
  }
  const chunk = {
    type: load.text("chunk_rtype") || undefined,
    index: load.integer("chunk_index") ?? 0,
    isLast: !load.has("chunk_final") || pyTruthy(load.value("chunk_final")),
  };
  const all = data.resources.withChunk(id, declared, chunk);
  // Until its last chunk, a registration is held beside the one that it replaces.
  const confirmed = all.filter(({ awaitsChunk }) => awaitsChunk === undefined);
  if (!fitsLimits(confirmed, 1) || !fitsLimits(all, 2)) return refuse();
  data.storeResources(id, all);

  const taken = declared.find((each) => data.resources.manager(each.id, keys.acceptedIds) !== id);
  if (taken) {
    const facts = { id, resource: taken.id };
    refusals.refused("resource-taken", "a resource's id belongs to another minion, which keeps it", facts);
  }
  if (chunk.isLast && config.salt.minion_data_cache && config.salt.minion_data_cache_events) {
    bus.fire(`resource/refresh/${id}`, { "Resource cache refresh": id });
  }
  return true;
}

function fitsLimits(resources: DeclaredResource[], times: number): boolean {
  const bytes = resources.reduce((sum, { grains }) => sum + (grains?.length ?? 0), 0);
  return resources.length <= MAX_RESOURCES_PER_MINION * times && bytes <= MAX_MINION_DATA_BYTES * times;
}

function namesIn(types: Fields): { type: string; id: string }[] {
  const names: { type: string; id: string }[] = [];
  for (const type of types.names()) {
    const ids = types.value(type);
    for (const id of Array.isArray(ids) ? ids : []) {
      if (names.push({ type, id: typeof id === "string" ? id : "" }) > MAX_RESOURCES_PER_MINION) return names;
    }
  }
  return names;
}
