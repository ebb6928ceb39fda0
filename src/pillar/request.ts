import type { Config } from "../config/config.js";
import { isValidId } from "../keys/folders.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import type { Fields } from "../wire/fields.js";

const DEFAULT_ON_DEMAND = ["libvirt", "virtkey"];

/** What is wrong with a minion's pillar request, if anything. Older releases of Salt trust these fields. */
export function whyRefused(request: Fields, config: Config): string | undefined {
  if (!request.fields("grains")) return "grains is not a mapping";
  for (const name of ["saltenv", "env", "pillarenv"]) {
    if (!isEnvironment(request.value(name) ?? null)) return `${name} is not the name of an environment`;
  }
  const ext = request.value("ext");
  if (!pyTruthy(ext)) return undefined;
  if (!isDict(ext)) return "ext is not a mapping";
  const allowed = config.raw.get("on_demand_ext_pillar") ?? DEFAULT_ON_DEMAND;
  for (const [name, settings] of ext) {
    if (!Array.isArray(allowed) || !allowed.includes(name)) return "ext names a module outside on_demand_ext_pillar";
    if (name === "git" && textsIn(settings).some(steersGit)) return "ext holds text that git would take as an order";
    if (name === "virtkey" && !isMinionId(virtkeyName(settings)))
      return "ext holds a virtkey name that is no minion id";
  }
  return undefined;
}

/** An environment goes into paths. It may hold slashes, as git branches do. */
function isEnvironment(value: Value): boolean {
  if (typeof value !== "string") return !Array.isArray(value) && !isDict(value) && !Buffer.isBuffer(value);
  return !/^[/-]|[\0\\]|(^|\/)\.\.(\/|$)/.test(value);
}

/** An option, a remote helper such as `ext::`, or a step out of the cache. */
function steersGit(text: string): boolean {
  return /(^|\s)(-|\w+::)|(^|[\s/])\.\.($|[\s/])/.test(text);
}

function virtkeyName(settings: Value): Value | undefined {
  return isDict(settings) ? settings.get("name") : Array.isArray(settings) ? settings[0] : settings;
}

function isMinionId(value: Value | undefined): boolean {
  return typeof value === "string" && isValidId(value);
}

function textsIn(value: Value): string[] {
  if (isDict(value)) return [...value].flat().flatMap(textsIn);
  if (Array.isArray(value)) return value.flatMap(textsIn);
  return typeof value === "string" || Buffer.isBuffer(value) ? [value.toString()] : [];
}
