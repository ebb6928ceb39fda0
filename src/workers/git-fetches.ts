import type { CheckResult } from "../observability/checks.js";
import type { Runtime } from "../observability/runtime.js";

/** As python/brine_salt/git_remotes.py reports it. `lastGood` is in seconds since 1970, and 0 for never. */
interface Fetch {
  role: string;
  remote: string;
  ok: boolean;
  lastGood: number;
}

/** The last fetch of each git remote. Salt goes on serving what it fetched last, so nothing else shows a lost remote. */
export class GitFetches {
  readonly #latest = new Map<string, Fetch>();
  readonly #ok;
  readonly #lastGood;

  constructor({ metrics, checks, addStatus }: Pick<Runtime, "metrics" | "checks" | "addStatus">) {
    const labels = ["role", "remote"];
    this.#ok = metrics.gauge("brine_git_fetch_ok", "1 if the last fetch of a git remote worked.", labels);
    const help = "When a git remote was last fetched; 0 for never.";
    this.#lastGood = metrics.gauge("brine_git_last_good_fetch_timestamp_seconds", help, labels);
    checks.add({ name: "git_remotes", affects: "nothing", read: () => this.#check() });
    addStatus("git_remotes", () => this.#status());
  }

  note(fetch: Fetch): void {
    const { role, remote, ok, lastGood } = fetch;
    this.#latest.set(`${role} ${remote}`, fetch);
    this.#ok.labels(role, remote).set(Number(ok));
    this.#lastGood.labels(role, remote).set(lastGood);
  }

  #check(): CheckResult {
    const failing = [...this.#latest].filter(([, { ok }]) => !ok);
    const each = failing.map(([name, { lastGood }]) => `${name} (last good fetch: ${when(lastGood)})`);
    return { ok: each.length === 0, detail: each.length > 0 ? `cannot fetch ${each.join(", ")}` : "no fetch fails" };
  }

  #status() {
    const each = [...this.#latest.values()].map(({ lastGood, ...rest }) => ({
      ...rest,
      last_good_fetch: when(lastGood),
    }));
    return each.length > 0 ? each : undefined;
  }
}

function when(seconds: number): string {
  return seconds > 0 ? new Date(seconds * 1000).toISOString() : "never";
}
