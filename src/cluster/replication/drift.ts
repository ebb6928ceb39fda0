import { createHash } from "node:crypto";
import { type Runtime, repeat } from "../../observability/runtime.js";
import { AREAS, type Area, type Manifest, manifestOf, type RootDigests } from "./manifests.js";

const ROUNDS_PER_DEPLOY = 5;
const VERSIONS_REMEMBERED = 8;

type Digests = Partial<Record<Area, string>>;

/** These pass only through the encrypted feed. No digest is logged or shown, since a short secret could be guessed from it. */
export type DriftItem =
  | { kind: "digests"; member: string; digests: Digests; asks: [boot: string, area: Area][] }
  | { kind: "manifest"; area: Area; digest: string; entries: Manifest };

/** How one area of one other member compares with this one's. */
interface Comparison {
  boot: string;
  member: string;
  area: Area;
  /** Its last few digests, oldest first. */
  versions: string[];
  /** The newest version that both have had. While that moves on, deploys are reaching both. */
  common?: string | undefined;
  differsSince?: number | undefined;
  /** The first name that differs, and the two digests for which that holds. */
  first?: { name: string; digests: string } | undefined;
}

interface Parts extends Runtime {
  name: string;
  /** Left out while this member is out of sync. */
  send(item: DriftItem, bytes: number): void;
  isPresent(boot: string): boolean;
}

/** Finds members whose roots or config have differed from this one's for longer than a deploy takes. */
export class Drift {
  readonly #own = new Map<Area, { manifest: Manifest; versions: string[] }>();
  readonly #comparisons = new Map<string, Comparison>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  start(roots: RootDigests): void {
    const { config, checks } = this.#parts;
    const read = () => {
      // A path may name a minion, which the health port must not.
      const lines = this.#lasting().map(({ member, area }) => `${area} differs on ${member}`);
      const detail = `${lines.join("; ")}. brine-master status names the first difference`;
      return lines.length > 0 ? { ok: false, detail } : { ok: true, detail: "no member's roots or config differ" };
    };
    checks.add({ name: "cluster_drift", affects: "nothing", read });
    const pauseMs = (config.brine.cluster.deploy_seconds * 1000) / ROUNDS_PER_DEPLOY;
    if (pauseMs === 0) return;
    repeat(this.#parts, { what: "compare the roots with other members", pauseMs, run: () => this.#round(roots) });
  }

  status() {
    return this.#lasting().map(({ member, area, first }) => ({ member, in: area, first: first?.name }));
  }

  receive(item: DriftItem, boot: string, ownBoot: string): void {
    if (item.kind === "manifest") {
      this.#explain(this.#comparisons.get(`${boot} ${item.area}`), item);
      return;
    }
    for (const area of AREAS) {
      const [key, digest] = [`${boot} ${area}`, item.digests[area]];
      if (digest === undefined) {
        this.#comparisons.delete(key);
        continue;
      }
      const comparison = this.#comparisons.get(key) ?? { boot, member: item.member, area, versions: [] };
      this.#comparisons.set(key, comparison);
      comparison.versions = withVersion(comparison.versions, digest);
      this.#compare(comparison);
    }
    for (const [asked, area] of item.asks) {
      const own = asked === ownBoot ? this.#own.get(area) : undefined;
      const digest = own?.versions.at(-1);
      if (own && digest)
        this.#parts.send({ kind: "manifest", area, digest, entries: own.manifest }, own.manifest.length * 100);
    }
  }

  async #round(roots: RootDigests): Promise<void> {
    const { config, send, isPresent, name } = this.#parts;
    const digests: Digests = {};
    const failures: unknown[] = [];
    for (const area of AREAS) {
      try {
        const manifest = await manifestOf(area, config, roots);
        const digest = createHash("sha256").update(JSON.stringify(manifest)).digest("base64");
        this.#own.set(area, { manifest, versions: withVersion(this.#own.get(area)?.versions ?? [], digest) });
        digests[area] = digest;
      } catch (error) {
        // What cannot be read is not different.
        this.#own.delete(area);
        failures.push(error);
      }
    }
    for (const [key, comparison] of this.#comparisons) {
      if (isPresent(comparison.boot)) this.#compare(comparison);
      else this.#comparisons.delete(key);
    }
    const unexplained = this.#lasting().filter((comparison) => comparison.first?.digests !== this.#pair(comparison));
    send({ kind: "digests", member: name, digests, asks: unexplained.map(({ boot, area }) => [boot, area]) }, 0);
    if (failures.length > 0) throw failures[0];
  }

  #compare(comparison: Comparison): void {
    const { member, area, versions } = comparison;
    const own = this.#own.get(area)?.versions ?? [];
    const common = own.findLast((digest) => versions.includes(digest));
    if (own.length === 0 || own.at(-1) === versions.at(-1)) {
      if (comparison.first && own.length > 0) this.#parts.log.info({ member, in: area }, "a member no longer differs");
      comparison.differsSince = comparison.first = undefined;
    } else if (comparison.differsSince === undefined || common !== comparison.common) {
      comparison.differsSince = performance.now();
    }
    comparison.common = common;
  }

  #lasting(): Comparison[] {
    const before = performance.now() - this.#parts.config.brine.cluster.deploy_seconds * 1000;
    return [...this.#comparisons.values()].filter(({ differsSince = Infinity }) => differsSince < before);
  }

  #pair({ area, versions }: Comparison): string {
    return `${this.#own.get(area)?.versions.at(-1)} ${versions.at(-1)}`;
  }

  #explain(comparison: Comparison | undefined, { digest, entries }: Extract<DriftItem, { kind: "manifest" }>): void {
    if (!comparison || !this.#lasting().includes(comparison) || digest !== comparison.versions.at(-1)) return;
    const { member, area, first } = comparison;
    const name = firstDifference(this.#own.get(area)?.manifest ?? [], entries);
    if (name === undefined) return;
    comparison.first = { name, digests: this.#pair(comparison) };
    if (name === first?.name) return;
    this.#parts.log.error(
      { member, in: area, first: name },
      "another member differs, and may give minions other answers",
    );
  }
}

function withVersion(versions: string[], digest: string): string[] {
  return [...versions.filter((older) => older !== digest), digest].slice(-VERSIONS_REMEMBERED);
}

/** Both are sorted by name. */
function firstDifference(ours: Manifest, theirs: Manifest): string | undefined {
  for (let at = 0; at < Math.max(ours.length, theirs.length); at++) {
    const [[name, digest] = [], [otherName, otherDigest] = []] = [ours[at], theirs[at]];
    if (name !== otherName || digest !== otherDigest) return [name, otherName].sort()[0];
  }
  return undefined;
}
