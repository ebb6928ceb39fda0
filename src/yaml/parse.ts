// YAML as Salt reads it, for config files, pillar and arguments.
import { createRequire } from "node:module";
import type * as Yaml from "yaml";
import { keyIdentity } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import { type Refuse, YamlError, type YamlPosition } from "./error.js";
import { plainScalar, taggedScalar } from "./scalars.js";
import { checkCharacters, checkTokens, describeProblem, FALSE_SPACE, falseSpaceNear } from "./syntax.js";

export { YamlError, type YamlPosition };

const MAX_DEPTH = 100;
const DEFAULT_MAX_ALIAS_NODES = 1_000_000;
/** Towards the alias limit, long text counts as one more node for this many characters. */
const CHARACTERS_PER_NODE = 32;

interface YamlOptions {
  /** How many values aliases may repeat, in all. */
  maxAliasNodes?: number;
  /** Told where each key of each mapping is written. */
  onKey?: (mapping: Dict, key: Value, position: YamlPosition) => void;
}

// Loaded on first use, which keeps it off the start-up path of programs that read no YAML.
let yaml: typeof Yaml;

/** Reads one document, or throws `YamlError`. An alias gives the same object as its anchor, as in Python. */
export function parseYaml(source: string, options: YamlOptions = {}): Value {
  yaml ??= createRequire(import.meta.url)("yaml") as typeof Yaml;
  const text = source.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");
  const lines = new yaml.LineCounter();
  const locate = (offset: number): YamlPosition => {
    const { line, col } = lines.linePos(offset);
    return { line, column: col };
  };
  const refuse: Refuse = (fault, reason, offset) => {
    const space = fault === "limit" ? undefined : falseSpaceNear(text, offset);
    throw new YamlError(fault, space === undefined ? reason : FALSE_SPACE, locate(space ?? offset));
  };

  const tokens = readTokens(text, lines, refuse);
  checkCharacters(text, refuse);
  checkTokens(tokens, text, refuse);
  // The package's own search for duplicate keys takes quadratic time, and does not know Python's equality.
  const composer = new yaml.Composer({ schema: "failsafe", uniqueKeys: false, resolveKnownTags: false });
  const [document, second] = composer.compose(tokens, true, text.length);
  const problem = document?.errors[0];
  if (problem) refuse("uncertain", describeProblem(problem.code), blame(problem, text));
  if (second) refuse("uncertain", "a second document starts here", second.range[0]);
  return new Builder(text, options, locate, refuse).build(document?.contents ?? null).value;
}

function readTokens(text: string, lines: Yaml.LineCounter, refuse: Refuse): Yaml.CST.Token[] {
  const parser = new yaml.Parser(lines.addNewLine);
  const tokens: Yaml.CST.Token[] = [];
  lines.addNewLine(0);
  for (const lexeme of new yaml.Lexer().lex(text)) {
    tokens.push(...parser.next(lexeme));
    // The parser recurses as it closes collections, so depth is refused while they open.
    if (parser.stack.length > MAX_DEPTH + 2)
      refuse("limit", `nested more than ${MAX_DEPTH} levels deep`, parser.offset);
  }
  return [...tokens, ...parser.end()];
}

/** The package reports a badly indented key at the value or comment before it. The line to mend is the key's. */
function blame({ code, pos: [start] }: Yaml.YAMLError, text: string): number {
  if (code !== "BLOCK_AS_IMPLICIT_KEY" && code !== "BAD_INDENT") return start;
  const rest = text.slice(start).replace(/(?<=^|\s)#.*/g, (comment) => " ".repeat(comment.length));
  const lineStart = code === "BAD_INDENT" ? 0 : rest.lastIndexOf("\n", rest.search(/:(?:\s|$)/)) + 1;
  return start + lineStart + Math.max(0, rest.slice(lineStart).search(/\S/));
}

interface Built {
  value: Value;
  /** Size and depth with every alias written out. */
  nodes: number;
  depth: number;
  /** Of a mapping: what a `<<` brings in. */
  entries?: Entry[];
}

interface Entry {
  key: Value;
  /** Salt tells whether a merged key is overridden by its spelling, not its value. */
  spelling: string;
  offset: number;
  item: Built;
}

class Builder {
  /** An anchor maps to undefined while its own content is being read. */
  readonly #anchors = new Map<string, Built | undefined>();
  #aliasNodes = 0;
  readonly #text: string;
  readonly #options: YamlOptions;
  readonly #locate: (offset: number) => YamlPosition;
  readonly #refuse: Refuse;

  constructor(text: string, options: YamlOptions, locate: (offset: number) => YamlPosition, refuse: Refuse) {
    this.#text = text;
    this.#options = options;
    this.#locate = locate;
    this.#refuse = refuse;
  }

  build(node: Yaml.ParsedNode | null): Built {
    if (node === null) return { value: null, nodes: 1, depth: 0 };
    const [offset] = node.range;
    if (yaml.isAlias(node)) return this.#alias(node.source, offset);
    if (node.anchor) {
      if (this.#anchors.has(node.anchor)) this.#refuse("invalid", "this anchor is defined twice", offset);
      this.#anchors.set(node.anchor, undefined);
    }
    if (node.tag && !yaml.isScalar(node)) this.#refuse("uncertain", "a tag on a list or mapping", offset);
    const built = yaml.isScalar(node) ? this.#scalar(node) : yaml.isMap(node) ? this.#mapping(node) : this.#list(node);
    if (built.depth > MAX_DEPTH) this.#refuse("limit", `nested more than ${MAX_DEPTH} levels deep`, offset);
    if (node.anchor) this.#anchors.set(node.anchor, built);
    return built;
  }

  #alias(name: string, offset: number): Built {
    const built = this.#anchors.get(name);
    if (!built) {
      if (this.#anchors.has(name)) this.#refuse("limit", "an alias refers to the value that holds it", offset);
      this.#refuse("invalid", "an alias has no anchor above it; quote a value that starts with *", offset);
    }
    const { maxAliasNodes = DEFAULT_MAX_ALIAS_NODES } = this.#options;
    this.#aliasNodes += built.nodes;
    if (this.#aliasNodes > maxAliasNodes) {
      const reason = `aliases expand to more than ${maxAliasNodes} values (brine.limits.yaml_alias_nodes)`;
      this.#refuse("limit", reason, offset);
    }
    return built;
  }

  #scalar(node: Yaml.Scalar.Parsed): Built {
    const text = this.#textOf(node);
    const value = node.tag ? taggedScalar(node.tag, text) : node.type === "PLAIN" ? plainScalar(text) : text;
    if (value === undefined) {
      const reason = node.tag ? "an unknown tag, or a value that does not fit its tag" : "this value must be quoted";
      this.#refuse("uncertain", reason, node.range[0]);
    }
    return { value, nodes: 1 + Math.floor(text.length / CHARACTERS_PER_NODE), depth: 0 };
  }

  #textOf({ source, type, range: [, end] }: Yaml.Scalar.Parsed): string {
    // The package ends a block of text with a line break even where the file stops without one.
    const cutShort = type?.startsWith("BLOCK") && end === this.#text.length && !/\n *$/.test(this.#text.slice(-4096));
    return cutShort ? source.replace(/\n$/, "") : source;
  }

  #list(node: Yaml.YAMLSeq.Parsed): Built {
    const items = node.items.map((item) => this.build(item));
    return { value: items.map((item) => item.value), ...measure(items) };
  }

  #mapping(node: Yaml.YAMLMap.Parsed): Built {
    const own: Entry[] = [];
    const merged: Entry[][] = [];
    for (const { key, value } of node.items) {
      const [offset] = key.range;
      const bare = yaml.isScalar(key) && key.type === "PLAIN" && !key.tag && !key.anchor ? key.source : undefined;
      if (bare === "<<") {
        merged.push(this.#mergedEntries(value, offset));
        continue;
      }
      if (!yaml.isScalar(key)) this.#refuse("uncertain", "a key is an alias, a list or a mapping", offset);
      const name = bare === "=" ? bare : this.build(key).value;
      own.push({ key: name, spelling: key.source, offset, item: this.build(value) });
    }
    const entries = merged.length > 0 ? [...this.#notOverridden(merged.flat(), own), ...own] : own;

    const mapping: Dict = new Map();
    const seen = new Set<string>();
    for (const { key, spelling, offset, item } of entries) {
      const identity = keyIdentity(key);
      if (seen.has(identity)) this.#refuse("invalid", `the key '${spelling}' is given twice`, offset);
      seen.add(identity);
      mapping.set(key, item.value);
      this.#options.onKey?.(mapping, key, this.#locate(offset));
    }
    const { nodes, depth } = measure(entries.map((entry) => entry.item));
    const keyCharacters = entries.reduce((sum, entry) => sum + entry.spelling.length, 0);
    return { value: mapping, entries, nodes: nodes + Math.floor(keyCharacters / CHARACTERS_PER_NODE), depth };
  }

  #mergedEntries(node: Yaml.ParsedNode | null, offset: number): Entry[] {
    const listed = yaml.isSeq(node) && !node.anchor && !node.tag;
    const sources = listed ? node.items.map((item) => this.build(item)) : [this.build(node)];
    return sources
      .reverse()
      .flatMap((source) => source.entries ?? this.#refuse("uncertain", "<< needs a mapping or a list of them", offset));
  }

  #notOverridden(merged: Entry[], own: Entry[]): Entry[] {
    // Salt rewrites such a key's spelling when it first reads it, so the outcome depends on its order of work.
    const padded = merged.find(({ key, spelling }) => typeof key !== "string" && /^0[\d_]/.test(spelling));
    if (padded) this.#refuse("uncertain", "<< brings in a number with leading zeros as a key", padded.offset);
    const overridden = new Set(own.map((entry) => entry.spelling));
    return merged.filter((entry) => !overridden.has(entry.spelling));
  }
}

function measure(items: Built[]): { nodes: number; depth: number } {
  return {
    nodes: items.reduce((sum, item) => sum + item.nodes, 1),
    depth: items.reduce((deepest, item) => Math.max(deepest, item.depth), 0) + 1,
  };
}
