const HOUR_MS = 3_600_000;
const RUNS = 10;
const VERSIONS = ["3008.7", "3008.7", "3007.17", "3006.30"];

const note = (id, fun, sls, comment) => ({ fun, sls, id, comment });
const MOTD = note("motd", "file.managed", "base");
const NGINX = note("nginx-site", "file.managed", "nginx", "Source file salt://nginx/site.conf not found");
const PACKAGES = note("base-packages", "pkg.installed", "base", "Could not get lock /var/lib/dpkg/lock-frontend");

/** The entries of `<cachedir>/brine/fleet` for a minion with a highstate each night. A few fail, drift or are stale. */
export function historyOf(id, number) {
  const failedStates = number % 2500 >= 2440 ? [NGINX] : number % 397 === 5 ? [PACKAGES] : [];
  const lastAt = Date.now() - (number % 613 === 7 ? 80 : 9) * HOUR_MS;
  const runs = Array.from({ length: RUNS }, (_, age) => {
    const failed = age === 0 ? failedStates : [];
    return {
      ...{ jid: `2026030202${age}${String(number).padStart(9, "0")}`, fun: "state.apply", by: "schedule" },
      ...{ at: lastAt - age * 24 * HOUR_MS, highstate: true, test: age === 0 && number % 151 === 9 },
      ...{ ok: failed.length === 0, durationMs: 12_000 + (number % 89) * 300, total: 240 },
      ...{ changed: 1, failed: failed.length, failedStates: failed, changedStates: [MOTD] },
    };
  });
  const software = { version: VERSIONS[number % VERSIONS.length], os: "Debian-12" };
  return [["software", id, software], ...runs.toReversed().map((run) => ["run", id, run])];
}
