import { isValidId } from "../keys/folders.js";
import { isDict, type Value } from "../python-compat/value.js";
import type { Fields } from "../wire/fields.js";

/** What is wrong with a request whose `ext` is allowed, if anything. Older releases of Salt trust these fields. */
export function whyRefused(request: Fields): string | undefined {
  if (!request.fields("grains")) return "grains is not a mapping";
  for (const name of ["saltenv", "env", "pillarenv"]) {
    if (!isEnvironment(request.value(name) ?? null)) return `${name} is not the name of an environment`;
  }
  const ext = request.value("ext");
  for (const [name, settings] of isDict(ext) ? ext : []) {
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
