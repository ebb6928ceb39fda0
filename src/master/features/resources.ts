import { MAX_MINION_DATA_BYTES } from "../../minion-data/cache.js";
import { type DeclaredResource, isValidResource } from "../../minion-data/resources.js";
import { clipped } from "../../refusals.js";
import type { Fields } from "../../wire/fields.js";
import type { Master } from "../context.js";

const MAX_RESOURCES_PER_MINION = 10_000;

/** Salt 3008's resources: things that a minion manages, and that can be targeted as if they were minions. */
export function installResources(master: Master): void {
  const { config, data, bus, keys, refusals } = master;
  master.minionCommands.set("_register_resources", ({ id, load }) => {
    const types = load.fields("resources");
    if (!types) return {};
    const names = namesIn(types);
    if (names.length > MAX_RESOURCES_PER_MINION || load.byteLength > MAX_MINION_DATA_BYTES) {
      const limits = `${MAX_RESOURCES_PER_MINION} resources and ${MAX_MINION_DATA_BYTES} bytes`;
      refusals.refused("resource-size", `refused resources: a minion may register at most ${limits}`, { id });
      return false;
    }
    const grainsByName = config.salt.minion_data_cache ? load.fields("resource_grains") : undefined;
    const declared = new Map<string, DeclaredResource>();
    for (const { type, id: resource } of names) {
      const name = `${type}:${resource}`;
      if (isValidResource(type, resource))
        declared.set(name, { type, id: resource, grains: grainsByName?.raw(name)?.bytes });
      else
        refusals.refused("resource-id", "passed over a resource: its name is not valid", { id, name: clipped(name) });
    }
    data.storeResources(id, [...declared.values()]);

    const taken = [...declared.values()].find((each) => data.resources.manager(each.id, keys.acceptedIds) !== id);
    if (taken) {
      const facts = { id, resource: taken.id };
      refusals.refused("resource-taken", "a resource's id belongs to another minion, which keeps it", facts);
    }
    if (config.salt.minion_data_cache && config.salt.minion_data_cache_events) {
      bus.fire(`resource/refresh/${id}`, { "Resource cache refresh": id });
    }
    return true;
  });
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
