import type { RootHistory } from "../files/disk/history.js";
import { liesIn } from "../files/disk/mounts.js";
import { fixedPart } from "../files/disk/presence.js";
import { StateFile } from "../os/state-file.js";
import type { ConfiguredRoot } from "./jobs.js";

type Stored = Record<"roots" | "mounts", [string, string][]>;

const fileIn = (cachedir: string) => new StateFile<Stored>(cachedir, "roots");

/** Reads what earlier runs saw of the roots that are still in the config. Returns false if the file is damaged. */
export function loadHistory(cachedir: string, history: RootHistory, configured: ConfiguredRoot[]): boolean {
  const stored = fileIn(cachedir).read();
  if (typeof stored === "string") return stored === "missing";
  history.facts.roots = new Map(stored.roots);
  history.facts.mounts = new Map(stored.mounts);
  keepConfigured(history, configured);
  return true;
}

/** Forgets the roots that have left the config, and what each glob stood for. */
export function keepConfigured(history: RootHistory, configured: ConfiguredRoot[]): void {
  const isConfigured = (root: string) =>
    configured.some(({ path }) => (fixedPart(path) === path ? path === root : liesIn(fixedPart(path), root)));
  history.facts.roots = new Map([...history.facts.roots].filter(([root]) => isConfigured(root)));
  history.facts.globs.clear();
  history.version++;
}

export function saveHistory(cachedir: string, { facts }: RootHistory): void {
  fileIn(cachedir).write({ roots: [...facts.roots], mounts: [...facts.mounts] }, { durable: true });
}
