// Turns the words after a function's name into its arguments, as Salt does.
import { strip } from "../python-compat/text.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { parseYaml, YamlError } from "./parse.js";

const NAMED = /^([\p{L}\p{Nl}\p{No}_][\p{L}\p{N}_.-]*)=(?!=)([^\n]*)\n?$/u;
const KWARG_MARK = "__kwarg__";
const JID_LENGTH = 20;

/** One word as YAML, unless that would plainly not be what was meant. */
export function yamlifyArg(text: string): Value {
  const bare = strip(text);
  const isGroupedDigits = bare.includes("_") && /^[0-9_]+$/.test(bare);
  if (text === "|" || text === "!" || ["", "---", "..."].includes(bare)) return text;
  if (isGroupedDigits || /[\t\r\n]/.test(text)) return text;
  if (text === "None") return null;
  let value: Value;
  try {
    value = parseYaml(text);
  } catch (error) {
    if (error instanceof YamlError) return text;
    throw error;
  }
  // Text after `#` must not vanish as a comment.
  if (text.includes("#")) return value === null || typeof value === "string" ? text : value;
  if (isDict(value)) return text.startsWith("{") ? value : text;
  if (Array.isArray(value)) return text.startsWith("[") ? value : text;
  return Buffer.isBuffer(value) ? text : value;
}

/** Text is parsed, but for the named arguments in `noParse`. Other values are taken as they are. */
export function sortArguments(
  args: readonly Value[],
  noParse: readonly string[] = [],
): { positional: Value[]; named: Dict } {
  const positional: Value[] = [];
  const named: Dict = new Map();
  for (const arg of args) {
    const [, name, text = ""] = (typeof arg === "string" && NAMED.exec(arg)) || [];
    if (name !== undefined) {
      named.set(name, noParse.includes(name) ? text : yamlifyArg(text));
    } else if (isDict(arg)) {
      const entries = [...arg].filter(([key]) => key !== KWARG_MARK);
      if (arg.get(KWARG_MARK) === true) for (const [key, value] of entries) named.set(key, value);
      else positional.push(new Map(entries));
    } else {
      const value = typeof arg === "string" ? yamlifyArg(arg) : arg;
      const isJid = typeof value === "bigint" && String(value).length === JID_LENGTH;
      positional.push(isJid ? String(value) : value);
    }
  }
  return { positional, named };
}

/** A job's `arg`: the named arguments go last, in one marked dict. */
export function parseInput(args: readonly Value[], noParse: readonly string[] = []): Value[] {
  const { positional, named } = sortArguments(args, noParse);
  return named.size === 0 ? positional : [...positional, new Map<Value, Value>([[KWARG_MARK, true], ...named])];
}
