import { isUtf8 } from "node:buffer";
import { lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { deepUpdate } from "../python-compat/dict-merge.js";
import { type Dict, dict, isDict, type Value } from "../python-compat/value.js";
import { BrineError, errorMessage, unlessMissing } from "../util/errors.js";
import { parseYaml, YamlError, type YamlPosition } from "../yaml/parse.js";
import { FALSE_SPACE } from "../yaml/syntax.js";
import { reviewCharacters } from "./hidden-characters.js";
import { expandGlob } from "./path-glob.js";
import { texts } from "./setting.js";

/** As deep as `brine.health.port`. */
const PLACE_DEPTH = 3;

type Place = YamlPosition & { file: string };

/** Reads the main file and all that it includes, merged as Salt merges them. */
export class ConfigFiles {
  /** By dotted name: where each option was last set. */
  readonly places = new Map<string, Place>();
  readonly warnings: string[] = [];
  /** Salt ignores this key, so its rule that an included file replaces a key whole need not drop settings here. */
  readonly #brine: Dict = new Map();

  /** Includes are relative to `dir`, even if the environment has put the main file elsewhere. */
  readAll(file: string, dir: string): Dict {
    const options = isThere(file) ? this.#readOne(file) : dict();
    const byDefault = options.has("default_include") ? this.#patterns(options, "default_include") : ["master.d/*.conf"];
    const named = this.#patterns(options, "include");
    return new Map([
      ...options,
      ...this.#readIncluded(byDefault, dir, [], false),
      ...this.#readIncluded(named, dir, [], true),
      ...(this.#brine.size > 0 ? dict({ brine: this.#brine }) : []),
    ]);
  }

  /** `file:line:column` of an option. */
  locate(name: string): string {
    const place = this.places.get(name);
    return place ? `${place.file}:${place.line}:${place.column}` : "the config";
  }

  /** Included files merge deeply with each other, and their lists are joined. */
  #readIncluded(patterns: readonly string[], dir: string, chain: string[], expected: boolean): Dict {
    const merged: Dict = new Map();
    for (const pattern of patterns) {
      const path = resolve(dir, pattern.replace(/^~(?=\/)/, homedir()));
      const files = readable(path, () => expandGlob(path)).sort();
      if (files.length === 0 && !isThere(path) && expected)
        this.warnings.push(`the include '${pattern}' matches no file`);
      for (const file of files) {
        const realPath = readable(file, () => realpathSync(file));
        if (chain.includes(realPath)) {
          throw new BrineError("CONFIG_INVALID", `${this.locate("include")}: include leads back to ${file}`);
        }
        const own = this.#readOne(file);
        const included = this.#readIncluded(this.#patterns(own, "include"), dirname(file), [...chain, realPath], true);
        deepUpdate(merged, new Map([...own, ...included]), true);
      }
    }
    return merged;
  }

  #patterns(options: Dict, name: string): readonly string[] {
    const patterns = texts().read(options.get(name) ?? null);
    if (patterns) return patterns;
    throw new BrineError("CONFIG_INVALID", `${this.locate(name)}: ${name} must be a path or a list of paths`, {
      remedy: "Correct the option.",
    });
  }

  #readOne(file: string): Dict {
    const positions = new Map<Dict, Map<Value, YamlPosition>>();
    const source = readText(file);
    const value = parseFile(file, source, (mapping, key, position) => {
      // To YAML such an indent is part of the name, so the setting would be lost without a word.
      if (typeof key === "string" && key.startsWith("\u00a0")) throw syntaxError(file, position, FALSE_SPACE);
      positions.set(mapping, (positions.get(mapping) ?? new Map()).set(key, position));
    });
    const options = pyTruthy(value) ? value : dict();
    if (!isDict(options)) throw syntaxError(file, { line: 1, column: 1 }, "the file must hold 'option: value' lines");
    const lineOf = (mapping: Dict, key: Value) => positions.get(mapping)?.get(key)?.line;
    this.warnings.push(...reviewCharacters({ file, source, options, lineOf }));

    const record = (mapping: Dict, prefix: string, depth: number): void => {
      for (const [key, position] of positions.get(mapping) ?? []) {
        const inner = mapping.get(key);
        this.places.set(prefix + pyStr(key), { file, ...position });
        if (isDict(inner) && depth < PLACE_DEPTH) record(inner, `${prefix}${pyStr(key)}.`, depth + 1);
      }
    };
    record(options, "", 1);
    for (const [name, setting] of options) {
      if (typeof name === "string" && /^brine(?:\.|$)/.test(name)) this.#addBrine(name, setting);
    }
    return options;
  }

  /** `brine.health.port: 1` on one line means the same as the nested form. */
  #addBrine(name: string, setting: Value): void {
    const parts = name.split(".");
    const nested = parts.slice(1).reduceRight<Value>((inner, key) => new Map([[key, inner]]), setting);
    if (nested === null) return;
    if (!isDict(nested)) {
      throw new BrineError("CONFIG_INVALID", `${this.locate(name)}: brine must be a mapping of settings`, {
        remedy: "Indent Brine's settings under 'brine:'.",
      });
    }
    const place = this.places.get(name) as Place;
    for (let length = 2; length < parts.length; length++) this.places.set(parts.slice(0, length).join("."), place);
    deepUpdate(this.#brine, nested, false);
  }
}

/** False only if nothing has that name. Throws for a folder that is denied, and for a link into a mount that is gone. */
export function isThere(path: string): boolean {
  const exists = (name: string) => readable(name, () => unlessMissing(() => lstatSync(name))) !== undefined;
  let nearest = path;
  while (!exists(nearest)) nearest = dirname(nearest);
  readable(nearest, () => statSync(nearest));
  return nearest === path;
}

function readText(file: string): string {
  const bytes = readable(file, () => readFileSync(file));
  const text = bytes.toString();
  if (!isUtf8(bytes)) {
    const lines = text.slice(0, text.indexOf("\ufffd")).split("\n");
    const column = (lines.at(-1)?.length ?? 0) + 1;
    throw syntaxError(file, { line: lines.length, column }, "this is not UTF-8 text; save the file as UTF-8");
  }
  return text;
}

function parseFile(file: string, text: string, onKey: (mapping: Dict, key: Value, at: YamlPosition) => void): Value {
  try {
    return parseYaml(text, { onKey });
  } catch (error) {
    throw error instanceof YamlError ? syntaxError(file, error, error.reason) : error;
  }
}

function syntaxError(file: string, { line, column }: YamlPosition, reason: string): BrineError {
  return new BrineError("CONFIG_SYNTAX", `${file}:${line}:${column}: ${reason}`, {
    remedy: `Correct line ${line}, column ${column} of ${file}, and look at the lines just above it.`,
  });
}

function readable<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw new BrineError("CONFIG_UNREADABLE", `cannot read ${path}: ${errorMessage(cause)}`, { cause });
  }
}
