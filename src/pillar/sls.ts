import { pyTruthy } from "../python-compat/builtins.js";
import { deepCopy, OrderedDict } from "../python-compat/dict-merge.js";
import type { Dict, Value } from "../python-compat/value.js";
import { mergePillar } from "./merge.js";
import type { PillarTree, SlsFile } from "./tree.js";
import { decline, refuse } from "./types.js";

const MAX_INCLUDE_DEPTH = 100;

/** Salt passes `defaults` on as keyword arguments, and these are names of its own. */
const RESERVED_DEFAULTS = new Set(
  `template renderers default blacklist whitelist saltenv sls input_data context argline tmplpath template_file
   yaml_data salt grains opts pillar proxy to_str from_str tmplsrc fileclient _pillar_rend`.split(/\s+/),
);

/** `errors` are Salt's own sentences, since states and people match on them. */
interface Loaded {
  state: Value;
  errors: string[];
}

/** Loads the SLS files of one environment for one compile, following includes. */
export class SlsLoader {
  /** Each file's own data. A file met again gives this, without what it includes, which also ends cycles. */
  readonly #seen = new Map<string, Value>();
  readonly #tree: PillarTree;
  readonly #env: string;
  readonly #optional: ReadonlySet<string> | undefined;
  readonly #problems: string[];

  /** `problems` collects what the log should say. */
  constructor(tree: PillarTree, env: string, optional: ReadonlySet<string> | undefined, problems: string[]) {
    this.#tree = tree;
    this.#env = env;
    this.#optional = optional;
    this.#problems = problems;
  }

  load(name: string, depth = 0): Loaded {
    const file = this.#tree.sls(name, this.#env);
    if (!file) {
      if (this.#optional?.has(name) || this.#tree.roots.of(this.#env).length === 0) return { state: null, errors: [] };
      this.#seen.set(name, null);
      return this.#failed(
        new Map(),
        `Specified SLS '${name}' in environment '${this.#env}' is not available on the salt master`,
      );
    }
    const { rendered, label } = file;
    if ("fault" in rendered) {
      // Without pillar_safe_render_error the minion gets Python's own account of the fault.
      if (rendered.fault !== "invalid" || !this.#tree.settings.safeRenderError) decline(`${label}: ${rendered.reason}`);
      this.#seen.set(name, null);
      this.#problems.push(`${label}: ${rendered.reason}`);
      return { state: null, errors: [`Rendering SLS '${name}' failed. Please see master log for details.`] };
    }
    const state = deepCopy(rendered.value, OrderedDict);
    this.#seen.set(name, state);
    if (!(state instanceof Map)) return this.#failed(state, `SLS '${name}' does not render to a dictionary`);
    const includes = state.get("include");
    if (includes === undefined) return { state, errors: [] };
    if (!Array.isArray(includes))
      return this.#failed(state, `Include Declaration in SLS '${name}' is not formed as a list`);
    state.delete("include");
    // A name such as `..a` in the file a.sls leads to the same file under an ever longer name.
    if (depth > MAX_INCLUDE_DEPTH) refuse(`${label}: includes are nested more than ${MAX_INCLUDE_DEPTH} deep`);
    return this.#withIncludes(name, file, state, includes, depth);
  }

  #failed(state: Value, error: string): Loaded {
    this.#problems.push(error);
    return { state, errors: [error] };
  }

  #withIncludes(name: string, file: SlsFile, own: Dict, includes: Value[], depth: number): Loaded {
    const { settings } = this.#tree;
    const errors: string[] = [];
    const parts: Dict[] = [];
    let state = own;
    // Salt reports the errors of the last file it loaded once more for each file that it meets again.
    let lastErrors: string[] = [];
    for (const entry of includes) {
      const { pattern, keys } = readInclude(entry, file.label);
      for (const included of this.#resolve(pattern, name, file)) {
        let part = this.#seen.get(included);
        if (part === undefined) ({ state: part, errors: lastErrors } = this.load(included, depth + 1));
        errors.push(...lastErrors);
        if (!pyTruthy(part)) continue;
        const nested = keys.reduceRight<Value>((inner, key) => new Map([[key, inner]]), part);
        if (!(nested instanceof Map)) decline(`${file.label}: it includes '${included}', which is not a mapping`);
        if (settings.includesOverride) state = mergePillar(state, nested, settings);
        else parts.push(nested);
      }
    }
    return { state: [...parts, state].reduce((all, part) => mergePillar(all, part, settings)), errors };
  }

  /** Salt looks an include up twice, without its leading dots and relative to the file, and takes what both find. */
  #resolve(pattern: string, from: string, file: SlsFile): string[] {
    const folder = file.path.endsWith("/init.sls") ? from.split(".") : from.split(".").slice(0, -1);
    const full = pattern.startsWith(".") ? [...folder, pattern.slice(1)].join(".") : pattern;
    const names = [pattern.replace(/^\.+/, "").replaceAll("/", "."), full].flatMap((glob) =>
      this.#tree.namesMatching(glob, this.#env),
    );
    return names.length > 0 ? names : [full];
  }
}

function readInclude(entry: Value, label: string): { pattern: string; keys: string[] } {
  if (typeof entry === "string") return { pattern: entry, keys: [] };
  const [[pattern, options] = []] = entry instanceof Map ? entry : [];
  if (typeof pattern !== "string" || !(options instanceof Map))
    decline(`${label}: an include is neither a name nor a name with options`);
  const key = options.get("key") ?? "";
  if (typeof key !== "string") decline(`${label}: the key of the include '${pattern}' is not text`);
  // Only a template reads defaults, and a template is declined when it is opened.
  const defaults = options.get("defaults") ?? new Map();
  const isPlain = (name: Value) => typeof name === "string" && !RESERVED_DEFAULTS.has(name);
  if (!(defaults instanceof Map && [...defaults.keys()].every(isPlain)))
    decline(`${label}: the defaults of the include '${pattern}' are not plain variables`);
  return { pattern, keys: key === "" ? [] : key.split(":") };
}
