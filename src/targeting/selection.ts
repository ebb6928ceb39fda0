import { decodeDocument, type MinionDataCache } from "../minion-data/cache.js";
import { type Document, decodeBounded, onceIfShared } from "../minion-data/document.js";
import type { Resource } from "../minion-data/resources.js";
import { globMatches, hasWildcard } from "../python-compat/glob.js";
import { MatchError, quoted } from "../python-compat/match-error.js";
import { regexMatches, regexRefusal } from "../python-compat/regex.js";
import type { Value } from "../python-compat/value.js";
import { compileCompound, type Term } from "./compound.js";
import { DATA_TARGETS, NestedSearch } from "./nested.js";
import type { Nodegroups } from "./nodegroups.js";
import { parseSubnet } from "./subnet.js";

type Test = (id: string) => boolean;
type DocumentTest = (document: Document | undefined) => boolean;

/** A compound target reaches resources only if it has one of these terms. */
const RESOURCE_TERMS = new Set(["glob", "resource", "grain", "grain_pcre", "list", "pcre"]);

interface Fleet {
  accepted: ReadonlySet<string>;
  /** The ids that the test will be asked about, if not all. */
  among: readonly string[] | undefined;
  data: MinionDataCache;
  dataCacheIsOn: boolean;
  nodegroups: Nodegroups;
  /** Whether a minion counts as selected when the master has no data to tell. */
  greedy: boolean;
  ignoreCase: boolean;
}

/**
 * One target, turned into a test of minion and resource ids. Building it reads the disk, and running it only
 * computes, so that it can be interrupted.
 */
export class Selection {
  /** Ids in lists that are neither minions nor resources. */
  readonly missing: string[] = [];
  /** Ids given as `T@type:id`, which Salt expects an answer from even if nobody registered them. */
  readonly namedResources = new Set<string>();
  readonly terms: Term[] = [];
  usesRegex = false;
  #reachesResources = false;
  readonly #test: Test;
  readonly #idPatterns: string[] = [];
  readonly #searches = new Map<string, (id: string) => Document | undefined>();
  readonly #fleet: Fleet;

  constructor(fleet: Fleet, { type, pattern, delimiter }: Term) {
    this.#fleet = fleet;
    if (type === "nodegroup") this.#test = this.#compound([`N@${text(pattern)}`], false);
    else if (type === "compound") this.#test = this.#compound(pattern, false);
    else if (type === "compound_pillar_exact") this.#test = this.#compound(pattern, true);
    else this.#test = this.#term({ type, pattern, delimiter });
  }

  filter(ids: readonly string[]): string[] {
    // A bad pattern spoils the whole target, also where the other terms settle the outcome.
    for (const pattern of this.#idPatterns) {
      const refusal = regexRefusal(pattern);
      if (refusal) throw refusal;
    }
    return ids.filter(this.#test);
  }

  /** Whether the test had nothing to go by: the id is unknown, or the data that it searches is not cached. */
  lacksData(id: string): boolean {
    if (!this.#fleet.accepted.has(id)) return !this.#isKnown(id);
    return [...this.#searches.values()].some((documentOf) => documentOf(id) === undefined);
  }

  #compound(target: Value, exactPillar: boolean): Test {
    const { accepted, nodegroups, dataCacheIsOn, greedy } = this.#fleet;
    let guessed = false;
    const test = compileCompound<string>(target, nodegroups, {
      term: (term) => {
        guessed ||= !dataCacheIsOn && (term.type === "ipcidr" || DATA_TARGETS.has(term.type));
        this.#reachesResources ||= RESOURCE_TERMS.has(term.type);
        const isExact = exactPillar && term.type.startsWith("pillar") && !term.fromNodegroup;
        return this.#term(isExact ? { ...term, type: "pillar_exact" } : term);
      },
      everyone: (id) => (this.#reachesResources ? this.#isKnown(id) : accepted.has(id)),
      closesBrackets: true,
    });
    // A "not" would turn a guess round, so the whole target becomes one.
    return guessed ? (id) => greedy && accepted.has(id) : test;
  }

  #term(term: Term): Test {
    const { accepted, data, ignoreCase } = this.#fleet;
    const { type, pattern, delimiter, negated } = term;
    this.terms.push(term);
    if (type === "list") return this.#list(pattern, negated === true);
    const expression = text(pattern);
    if (DATA_TARGETS.has(type)) return this.#inData(type, expression, delimiter);
    switch (type) {
      case "glob": {
        const lowered = expression.toLowerCase();
        if (ignoreCase) return (id) => globMatches(lowered, id.toLowerCase()) && this.#isKnown(id);
        if (!hasWildcard(expression)) return (id) => id === expression && this.#isKnown(id);
        return (id) => globMatches(expression, id) && this.#isKnown(id);
      }
      case "managing_minion":
        return (id) =>
          accepted.has(id)
            ? id === expression
            : this.#reachesResources && data.resources.manager(id, accepted) === expression;
      case "pcre":
        this.usesRegex = true;
        this.#idPatterns.push(expression);
        return (id) => this.#isKnown(id) && regexMatches(expression, id, "start");
      case "ipcidr":
        return this.#inSubnet(expression);
      case "resource":
        return this.#resource(expression);
      default:
        throw new MatchError("TARGET_INVALID", `Brine has no target type named ${quoted(type)}`);
    }
  }

  #resource(expression: string): Test {
    const [, wanted, named = ""] = /^([^:]*):?(.*)$/s.exec(expression) ?? [];
    if (this.#fleet.greedy && wanted && named && !hasWildcard(named) && !this.#isKnown(named)) {
      this.namedResources.add(named);
      return (id) => id === named;
    }
    return (id) => this.#isResource(id, ({ type }) => type === wanted) && globMatches(named || "*", id);
  }

  /** One id can stand for resources of several types, and a right to the id is a right to all of them. */
  #isResource(id: string, test: (resource: Resource) => boolean): boolean {
    const { accepted, data, greedy } = this.#fleet;
    const resources = data.resources.named(id, accepted);
    return resources.some(test) && (greedy || resources.every(test));
  }

  #isKnown(id: string): boolean {
    const { accepted, data } = this.#fleet;
    return accepted.has(id) || data.resources.manager(id, accepted) !== undefined;
  }

  #list(pattern: Value, negated: boolean): Test {
    const listed = new Set<string>();
    for (const id of listedIds(pattern)) {
      if (this.#isKnown(id)) listed.add(id);
      else if (!negated) this.missing.push(id);
    }
    return (id) => listed.has(id);
  }

  #inData(type: string, expression: string, delimiter: string): Test {
    const { accepted, dataCacheIsOn, greedy } = this.#fleet;
    const search = DATA_TARGETS.get(type);
    if (!search || delimiter === "") throw new MatchError("TARGET_INVALID", "the target's delimiter is empty");
    if (!dataCacheIsOn) return (id) => greedy && accepted.has(id);
    this.usesRegex ||= type.endsWith("_pcre");
    const { source, compare } = search;
    let compiled: DocumentTest | undefined;
    // Compiled on first use, so that reading the key as YAML falls under the time limit too.
    const matches: DocumentTest = (document) => {
      compiled ??= documentTest(new NestedSearch(expression, delimiter, compare));
      return compiled(document);
    };
    const documentOf = this.#search(source);
    return (id) =>
      accepted.has(id)
        ? matches(documentOf(id))
        : source === "grains" && this.#isResource(id, ({ grains }) => matches(grains));
  }

  #inSubnet(expression: string): Test {
    const { accepted, dataCacheIsOn, greedy } = this.#fleet;
    if (!dataCacheIsOn) return (id) => greedy && accepted.has(id);
    const subnet = parseSubnet(expression);
    if (!subnet) return () => false;
    const matches = fieldTest(subnet.grain, subnet.matches);
    const documentOf = this.#search("grains");
    return (id) => {
      const grains = documentOf(id);
      return accepted.has(id) && (grains ? matches(grains) : greedy);
    };
  }

  #search(bank: "grains" | "pillar"): (id: string) => Document | undefined {
    const { accepted, among, data } = this.#fleet;
    const lookUp = this.#searches.get(bank) ?? data.search(bank, among?.filter((id) => accepted.has(id)) ?? accepted);
    this.#searches.set(bank, lookUp);
    return lookUp;
  }
}

export function listedIds(pattern: Value): string[] {
  if (Array.isArray(pattern)) return pattern.filter((id) => typeof id === "string");
  return text(pattern).split(",").filter(Boolean);
}

function text(pattern: Value): string {
  if (typeof pattern === "string" || pattern === null) return pattern ?? "";
  throw new MatchError("TARGET_INVALID", "the target is not text");
}

/** Decodes no more of a document than the search needs. */
function documentTest(search: NestedSearch): DocumentTest {
  const key = search.decidingKey();
  if (key !== undefined) return fieldTest(key, (value) => search.matchesUnderKey(value));
  const inField = onceIfShared((name, bytes) => {
    const value = decodeBounded(bytes);
    return value !== undefined && search.matches(new Map([[name, value]]));
  });
  return (document) => document?.someField(inField) ?? search.matches(decodeDocument(document) ?? new Map());
}

function fieldTest(key: string, matches: (value: Value) => boolean): DocumentTest {
  const inField = onceIfShared((_, bytes) => {
    const value = decodeBounded(bytes);
    return value !== undefined && matches(value);
  });
  return (document) => {
    const bytes = document?.field(key);
    return bytes !== undefined && inField(key, bytes);
  };
}
