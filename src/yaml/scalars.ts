import { integer, PyFloat, type Value } from "../python-compat/value.js";

// YAML 1.1 as PyYAML narrows it: no y/n, and a float needs a dot and a signed exponent.
const NULL = /^(?:|~|null|Null|NULL)$/;
const TRUE = /^(?:yes|Yes|YES|true|True|TRUE|on|On|ON)$/;
const FALSE = /^(?:no|No|NO|false|False|FALSE|off|Off|OFF)$/;
const INTEGER = /^[-+]?(?:0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(?::[0-5]?\d)*)$/;
const DECIMAL_FLOAT = /^(?:[-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]\d+)?$/;
const BASE_60_FLOAT = /^[-+]?\d[\d_]*(?::[0-5]?\d)+\.[\d_]*$/;
const INFINITY = /^[-+]?\.(?:inf|Inf|INF)$/;
const NOT_A_NUMBER = /^\.(?:nan|NaN|NAN)$/;

/** Python refuses to read a longer integer. */
const MAX_INTEGER_DIGITS = 4300;

/** What Salt makes of an unquoted scalar; undefined where its loader raises an error. */
export function plainScalar(text: string): Value | undefined {
  if (NULL.test(text)) return null;
  if (TRUE.test(text)) return true;
  if (FALSE.test(text)) return false;
  if (INTEGER.test(text)) return readInteger(text);
  if (DECIMAL_FLOAT.test(text)) return new PyFloat(Number(text.replaceAll("_", "")));
  if (BASE_60_FLOAT.test(text)) return new PyFloat(base60Float(text));
  if (INFINITY.test(text)) return new PyFloat(text.startsWith("-") ? -Infinity : Infinity);
  if (NOT_A_NUMBER.test(text)) return new PyFloat(Number.NaN);
  // YAML 1.1 reserves these two for keys.
  return text === "=" || text === "<<" ? undefined : text;
}

function readInteger(text: string): number | bigint | undefined {
  // Salt drops leading zeros so that a file mode such as 0644 is 644. Behind a sign they still mean octal.
  const digits = text.replace(/^0+(?=[\d_])/, "").replace(/[-+_]/g, "");
  if (/^(?:0[bx])?$/.test(digits) || digits.length > MAX_INTEGER_DIGITS) return undefined;
  const magnitude = digits
    .replace(/^0(?=\d)/, "0o")
    .split(":")
    .reduce((sum, part) => sum * 60n + BigInt(part), 0n);
  return integer(text.startsWith("-") ? -magnitude : magnitude);
}

function base60Float(text: string): number {
  // Summed from the right, as PyYAML does, so that rounding is the same.
  const parts = text.replace(/[-+_]/g, "").split(":").reverse();
  const magnitude = parts.reduce((sum, part, place) => sum + Number(part) * 60 ** place, 0);
  return text.startsWith("-") ? -magnitude : magnitude;
}

/** What Salt makes of a scalar with an explicit tag; undefined for any that is not known to be read alike. */
export function taggedScalar(tag: string, text: string): Value | undefined {
  const plain = plainScalar(text);
  switch (tag.replace(/^tag:yaml\.org,2002:/, "!!")) {
    case "!!str":
    case "!!timestamp":
    case "!!python/unicode":
      return text;
    case "!!null":
      return null;
    case "!!bool":
      return typeof plain === "boolean" ? plain : undefined;
    case "!!int":
      return INTEGER.test(text) ? plain : undefined;
    case "!!float":
      if (/^[-+]?\d+$/.test(text)) return new PyFloat(Number(text));
      return plain instanceof PyFloat ? plain : undefined;
    case "!!binary": {
      // Releases differ on base64 that is not padded exactly.
      const bytes = Buffer.from(text, "base64");
      return bytes.toString("base64") === text.replace(/[ \n]/g, "") ? bytes : undefined;
    }
    default:
      return undefined;
  }
}
