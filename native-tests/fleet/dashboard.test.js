// Prometheus answers a query with a misspelt name without complaint, so each name is looked up as well.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { without } from "../health/helpers.js";
import { startPrometheus } from "../health/prometheus.js";
import { createSite, eventually, NEWEST, PROJECT_DIR, runOrThrow, withoutSalt } from "../support/index.js";
import { report } from "./helpers.js";

const { panels, templating } = JSON.parse(readFileSync(join(PROJECT_DIR, "conf/grafana-dashboard.json"), "utf8"));
const VARIABLES = { job: "brine", instance: ".+", __rate_interval: "5m", __range: "1h" };

const filledIn = (expr) => expr.replace(/\$(\w+)/g, (_, name) => VARIABLES[name]);
const captures = (text, pattern) => [...text.matchAll(pattern)].map(([, captured]) => captured);

/** What a panel would show wrongly, or not at all. */
async function faultsOf(query, { expr, legendFormat }) {
  const faults = [];
  for (const [, name, matchers] of filledIn(expr).matchAll(/(\w+)\{([^}]*)\}/g)) {
    for (const [matcher, label, operator, value] of matchers.matchAll(/(\w+)(=~|!~|!=|=)"([^"]*)"/g)) {
      const wanted = `${name}{${label}${operator.endsWith("~") ? "=~" : "="}"${value}"}`;
      if ((await query(wanted)).length === 0) faults.push(`${name} has no series for ${matcher}`);
    }
  }
  const result = await query(filledIn(expr));
  if (result.length === 0) faults.push("no data");
  for (const label of new Set([...captures(legendFormat, /\{\{(\w+)\}\}/g), ...groupedBy(expr)])) {
    if (result.some(({ metric }) => !(label in metric))) faults.push(`no label ${label}`);
  }
  return faults;
}

/** `histogram_quantile` uses `le` up. */
function groupedBy(expr) {
  return captures(expr, /by \(([^)]*)\)/g).flatMap((list) => list.split(", ").filter((label) => label !== "le"));
}

t.test("the Grafana dashboard", { skip: withoutSalt || without("prometheus") }, async (t) => {
  const site = await createSite(t);
  site.write("repo/top.sls", "{}");
  const git = (...args) => runOrThrow("git", ["-C", site.path("repo"), ...args]);
  await git("init", "--quiet", "--initial-branch=master");
  await git("add", ".");
  await git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Add a top");
  const gitfs = { fileserver_backend: ["gitfs"], gitfs_remotes: [`file://${site.path("repo")}`] };
  site.configure({ ...gitfs, reactor: [{ "never/fired": [] }], brine: { publish: { hold_seconds: 1 } } });
  await site.startBrine({ salt: NEWEST });
  const [query, minion] = await Promise.all([startPrometheus(site), site.startSimulated("web1")]);
  await site.createSimulated("absent");
  await report(minion, [{ id: "broken", result: false }]);
  await site.publish({ fun: "test.ping" });
  const shown = async (title) => {
    const [first] = await query(filledIn(panels.find((panel) => panel.title === title).targets[0].expr));
    return Number(first?.value[1]);
  };

  await t.test("its figures are the site's", async (t) => {
    const expected = { Masters: 1, "Minions down": 1, "Failed highstates": 1, "Last fetch of each git remote": 1 };
    for (const [title, value] of Object.entries(expected)) {
      await t.resolves(
        eventually(async () => (await shown(title)) === value, { what: title }),
        title,
      );
    }
    await eventually(async () => (await shown("Did not run")) >= 1, { what: "the job's deadline" });
    t.strictSame([await shown("Uncertain"), await shown("Stale highstates")], [0, 0]);
    await eventually(async () => (await shown("Time to publish")) > 0, { what: "two scrapes after the job" });
  });

  await t.test("each query has data, with the labels that it names", async (t) => {
    for (const { title, targets } of panels.filter(({ type }) => type !== "row")) {
      for (const target of targets) t.strictSame(await faultsOf(query, target), [], `${title}: ${target.legendFormat}`);
    }
    for (const variable of templating.list.filter(({ type }) => type === "query")) {
      const [, expr, label] = /^label_values\((.*), (\w+)\)$/.exec(variable.query);
      t.strictSame(await faultsOf(query, { expr, legendFormat: `{{${label}}}` }), [], `$${variable.name}`);
    }
  });

  await t.test("a wrong metric, label or value would be found", async (t) => {
    for (const [expr, legendFormat = ""] of [
      ["sum(brine_reddy)"],
      ['brine_reddy{job="$job"} or up'],
      ['brine_publications_total{outcom!="sent"}'],
      ['brine_publications_total{outcome!="send"}'],
      ["sum by (stat) (brine_minions_highstate)"],
      ["sum(brine_minions_highstate)", "{{state}}"],
    ]) {
      t.not((await faultsOf(query, { expr, legendFormat })).length, 0, expr);
    }
  });

  await t.test("a master that does not answer shows as not ready", async (t) => {
    await site.master.kill();
    await t.resolves(eventually(async () => (await shown("Masters")) === 0));
  });
});
