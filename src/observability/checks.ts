import type { Metrics } from "./metrics.js";

/** What a failing check brings down. A master that is not live is not ready either; "nothing" is a warning. */
type Affects = "liveness" | "readiness" | "nothing";

export interface CheckResult {
  ok: boolean;
  /** Shown on the health port, which anyone may read, so it never names a minion. */
  detail: string;
}

export interface Check {
  name: string;
  affects: Affects;
  /** Called on every probe: it reads a result worked out earlier, and does no I/O. */
  read(): CheckResult;
}

export interface Verdict {
  ok: boolean;
  checks: (CheckResult & { name: string; affects: Affects })[];
}

/** The checks that the parts of a master register, and the verdicts drawn from them. */
export class Checks {
  readonly #checks = new Map<string, Check>();

  add(check: Check): void {
    if (this.#checks.has(check.name)) throw new Error(`there is already a check named ${check.name}`);
    this.#checks.set(check.name, check);
  }

  /** Lets an alert rule see what a probe sees. Call it once every check has been added. */
  exportTo(metrics: Metrics): void {
    metrics.sampleGauge("brine_ready", "1 while /readyz gives 200.", () => Number(this.readiness().ok));
    for (const check of this.#checks.values()) {
      const labels = { check: check.name, affects: check.affects };
      metrics.sampleGauge(
        "brine_check_ok",
        "1 while a health check passes.",
        () => Number(readSafely(check).ok),
        labels,
      );
    }
  }

  liveness(): Verdict {
    return judge([...this.#checks.values()].filter((check) => check.affects === "liveness"));
  }

  /** Lists every check, warnings included. */
  readiness(): Verdict {
    return judge([...this.#checks.values()]);
  }
}

function judge(checks: Check[]): Verdict {
  const results = checks.map((check) => ({ name: check.name, affects: check.affects, ...readSafely(check) }));
  return { ok: results.every((result) => result.ok || result.affects === "nothing"), checks: results };
}

function readSafely(check: Check): CheckResult {
  try {
    const { ok, detail } = check.read();
    return { ok, detail };
  } catch (error) {
    return { ok: false, detail: `the check itself failed: ${error}` };
  }
}

/** The failing checks that decide a verdict, as one line. */
export function whyNot(verdict: Verdict): string {
  return verdict.checks
    .filter((check) => !check.ok && check.affects !== "nothing")
    .map((check) => `${check.name}: ${check.detail}`)
    .join("; ");
}

/** One line for each check, in the form that Kubernetes' own endpoints use. */
export function checkLines(verdict: Verdict): string[] {
  return verdict.checks.map(({ name, ok, affects, detail }) => {
    const state = ok ? "[+]" : affects === "nothing" ? "[!]" : "[-]";
    return `${state} ${name}: ${detail}`;
  });
}
