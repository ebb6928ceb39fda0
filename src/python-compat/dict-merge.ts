// Salt's way of merging dicts. It changes them in place, and that shows: a value that YAML aliases share is changed
// under all of its names. So these functions copy and share exactly where Python's do.

import { keyIdentity, pyEquals } from "./builtins.js";
import type { Dict, Value } from "./value.js";

/** Python's OrderedDict, as SLS files give. Two of these are equal only if their keys come in the same order. */
export class OrderedDict extends Map<Value, Value> {}

/** The key of `dict` that Python would take for `key`, or `key` itself where there is none. */
export function keyIn(dict: Dict, key: Value): Value {
  if (typeof key === "string" || dict.has(key)) return key;
  const identity = keyIdentity(key);
  for (const other of dict.keys()) if (typeof other !== "string" && keyIdentity(other) === identity) return other;
  return key;
}

/** What is shared within `value` is shared within the copy. Dicts keep their class unless `As` is given. */
export function deepCopy<T extends Value>(value: T, As?: new () => Dict): T {
  const copies = new Map<Value, Value>();
  function copy(item: Value): Value {
    if (!(item instanceof Map || Array.isArray(item))) return item;
    let made = copies.get(item);
    if (made) return made;
    if (Array.isArray(item)) made = item.map(copy);
    else {
      made = (As ?? item.constructor) === OrderedDict ? new OrderedDict() : new Map();
      for (const [key, inner] of item) made.set(key, copy(inner));
    }
    copies.set(item, made);
    return made;
  }
  return copy(value) as T;
}

/** Merges `source` into `target`, dict by dict. With `joinLists`, a list gains the items that it lacks. */
export function deepUpdate(target: Dict, source: Dict, joinLists: boolean): Dict {
  for (const [sourceKey, value] of [...source]) {
    const key = keyIn(target, sourceKey);
    const old = target.get(key);
    if (old instanceof Map && value instanceof Map) deepUpdate(old, value, joinLists);
    else if (joinLists && Array.isArray(old) && Array.isArray(value)) {
      target.set(key, [...deepCopy(old), ...value.filter((item) => !old.some((other) => equal(item, other)))]);
    } else target.set(key, value);
  }
  return target;
}

function equal(a: Value, b: Value): boolean {
  return pyEquals(a, b) && sameOrder(a, b);
}

/** For values that are otherwise equal. */
function sameOrder(a: Value, b: Value): boolean {
  if (Array.isArray(a) && Array.isArray(b)) return a.every((item, index) => sameOrder(item, b[index] ?? null));
  if (!(a instanceof Map && b instanceof Map)) return true;
  const keys = [...b.keys()];
  const ordered = a instanceof OrderedDict && b instanceof OrderedDict;
  return [...a].every(
    ([key, item], index) =>
      (!ordered || pyEquals(key, keys[index] ?? null)) && sameOrder(item, b.get(keyIn(b, key)) ?? null),
  );
}
