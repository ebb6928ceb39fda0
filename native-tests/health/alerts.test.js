// A counter that first appears at 1 shows no increase, so a rule that reads it misses the first fault.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { parse } from "yaml";
import { createCluster } from "../../harness/cluster.js";
import { createSite, eventually, freePort, NEWEST, PROJECT_DIR, withoutSalt } from "../support/index.js";

const shipped = (path) => readFileSync(join(PROJECT_DIR, path), "utf8");

/** Reads a sample of /metrics and a selector of a rule alike. */
function selectorsIn(text) {
  return [...text.matchAll(/\b((?:brine|process|nodejs)_\w+)(?:\{([^}]*)\})?/g)].map(([text, name, labels = ""]) => ({
    text,
    name,
    matchers: [...labels.matchAll(/(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"/g)].map(([, ...matcher]) => matcher),
  }));
}

const labelOf = (series, label) => series.matchers.find(([name]) => name === label)?.[2] ?? "";

function selects({ name, matchers }, series) {
  const holds = ([label, operator, wanted]) => {
    const value = labelOf(series, label);
    const equal = operator.endsWith("~") ? new RegExp(`^(?:${wanted})$`).test(value) : value === wanted;
    return equal !== operator.startsWith("!");
  };
  return series.name === name && matchers.every(holds);
}

/** `reason=~"a|b"` reads two series. */
function alternatives(selector) {
  const each = selector.matchers.flatMap(([label, operator, wanted]) =>
    operator === "=~" ? wanted.split("|").map((one) => [label, operator, one]) : [],
  );
  return [selector, ...each.map((matcher) => ({ ...selector, matchers: [...selector.matchers, matcher] }))];
}

const selectors = parse(shipped("conf/alerts.yml"))
  .groups.flatMap(({ rules }) => rules)
  .flatMap(({ expr }) => selectorsIn(expr));

async function checkRules(t, site, { lacks }) {
  const { body } = await eventually(() => site.health("/metrics"));
  const series = selectorsIn(body.replace(/^#.*/gm, ""));
  const absent = selectors.flatMap(alternatives).filter((selector) => !series.some((one) => selects(selector, one)));
  t.same(
    absent.filter(({ text }) => !lacks.test(text)).map(({ text }) => text),
    [],
    "each series that a rule reads exists from the start",
  );

  const { checks } = JSON.parse((await site.health("/readyz?format=json")).body);
  const warnings = checks.filter(({ affects }) => affects === "nothing").map(({ name }) => name);
  const watched = series
    .filter((one) => one.name === "brine_check_ok" && selectors.some((selector) => selects(selector, one)))
    .map((one) => labelOf(one, "check"));
  t.ok(warnings.includes("subscribers"));
  t.same(
    warnings.filter((name) => !watched.includes(name)),
    [],
    "each warning has a rule",
  );
  return series;
}

t.test("the rules on a lone master without Salt", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const series = await checkRules(t, site, {
    lacks: /^brine_(cluster|salt|service|worker|git|reactor|check_ok\{check="git)/,
  });
  const [, table] = shipped("docs/publishing.md").match(/\n## Undelivered jobs\n(.*?)\n## /s);
  t.same(
    series
      .filter(({ name }) => name === "brine_publications_total")
      .map((one) => labelOf(one, "outcome"))
      .sort(),
    ["sent", ...[...table.matchAll(/^\| `([\w-]+)` \|/gm)].map(([, reason]) => reason)].sort(),
    "each documented reason for an undelivered job has its series",
  );
});

t.test("the rules on a member of a cluster, with Salt", { skip: withoutSalt }, async (t) => {
  const nats = [`nats://127.0.0.1:${await freePort()}`];
  const site = await (await createCluster(t)).addMember({ cluster: { nats }, reactor: [{ "never/fired": [] }] });
  await site.startBrine({ salt: NEWEST, wait: false });
  await checkRules(t, site, { lacks: /^brine_git_last_good_fetch/ });
});
