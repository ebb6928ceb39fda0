import { isIgnored } from "../files/settings.js";
import { globMatches } from "../python-compat/glob.js";
import { compareText } from "../python-compat/text.js";
import type { PillarDisk, Source } from "./disk.js";
import { type Rendered, render } from "./render.js";
import type { PillarRoots } from "./roots.js";
import type { PillarSettings } from "./settings.js";
import { decline, GiveUp, refuse } from "./types.js";

export interface SlsFile {
  /** Below its root, such as `web/init.sls`. */
  path: string;
  /** For messages: the path and the environment. */
  label: string;
  /** The value is shared between compiles: copy it before changing it. */
  rendered: Rendered;
}

const renderings = new WeakMap<Source, Rendered>();

/** The SLS files of each environment, as one compile sees them. */
export class PillarTree {
  #bytesOpened = 0;
  readonly #disk: PillarDisk;
  readonly #budgetBytes: number;

  /** Gives up as too heavy once the files opened come to more than `budgetBytes`. */
  constructor(
    readonly roots: PillarRoots,
    disk: PillarDisk,
    readonly settings: PillarSettings,
    budgetBytes: number,
  ) {
    this.#disk = disk;
    this.#budgetBytes = budgetBytes;
  }

  /** The file from the first root that has it. */
  file(path: string, env: string): SlsFile | undefined {
    for (const root of this.roots.of(env)) {
      const source = this.#disk.read(`${root}/${path}`);
      if (!source || source.children) continue;
      const label = `${path} in environment '${env}'`;
      return { path, label, rendered: this.#render(source, label) };
    }
    return undefined;
  }

  /** `a.b` is `a/b.sls` in any root, or else `a/b/init.sls`. */
  sls(name: string, env: string): SlsFile | undefined {
    // Salt passes the name through a salt:// URL, where these mean something.
    if (/^[./|]|^$|[\\\0]|\?(?:salt)?env=/.test(name)) decline(`the SLS name '${name}' is not a plain name`);
    const path = name.replaceAll(".", "/");
    return this.file(`${path}.sls`, env) ?? this.file(`${path}/init.sls`, env);
  }

  /** The dotted names in an environment that match a glob, sorted. Only folders that can hold one are read. */
  namesMatching(pattern: string, env: string): string[] {
    const fixed = pattern.replace(/[*?[].*/s, "");
    const names = new Set<string>();
    const walk = (folder: string, prefix: string): void => {
      for (const [child, isFolder] of this.#disk.read(folder)?.children ?? []) {
        if (isFolder) {
          const inner = `${prefix}${child}.`;
          const reachable = `${fixed}.`.startsWith(inner) || (fixed !== pattern && inner.startsWith(fixed));
          if (reachable && !isIgnored(this.settings.ignored, child)) walk(`${folder}/${child}`, inner);
        } else if (child.endsWith(".sls")) {
          const name = prefix && child === "init.sls" ? prefix.slice(0, -1) : prefix + child.slice(0, -4);
          if (name.startsWith(fixed) && globMatches(pattern, name)) names.add(name);
        }
      }
    };
    for (const root of this.roots.of(env)) walk(root, "");
    return [...names].sort(compareText);
  }

  #render(source: Source, label: string): Rendered {
    this.#bytesOpened += source.size;
    if (!source.bytes || this.#bytesOpened > this.#budgetBytes) throw new GiveUp({ kind: "heavy" });
    const rendered = renderings.get(source) ?? render(source.bytes, this.settings);
    renderings.set(source, rendered);
    if ("fault" in rendered && rendered.fault === "limit") {
      // Under a budget the alias limit is lower than the real one.
      if (Number.isFinite(this.#budgetBytes)) throw new GiveUp({ kind: "heavy" });
      refuse(`${label}: ${rendered.reason}`, rendered.reason.includes("alias") ? "yaml_alias_nodes" : undefined);
    }
    return rendered;
  }
}
