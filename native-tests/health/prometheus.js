import { join } from "node:path";
import { freePort, PROJECT_DIR } from "../support/index.js";

/** A real Prometheus that scrapes the site's master and has the shipped rules. Resolves with a function that runs a query. */
export async function startPrometheus(site) {
  const address = `127.0.0.1:${await freePort()}`;
  const config = {
    global: { scrape_interval: "500ms", evaluation_interval: "500ms" },
    rule_files: [join(PROJECT_DIR, "conf/alerts.yml")],
    scrape_configs: [{ job_name: "brine", static_configs: [{ targets: [`${site.host}:${site.ports.health}`] }] }],
  };
  const prometheus = site.spawn("prometheus", [
    `--config.file=${site.write("prometheus.yml", JSON.stringify(config))}`,
    `--storage.tsdb.path=${site.path("prometheus")}`,
    `--web.listen-address=${address}`,
  ]);
  const query = async (expression) => {
    const reply = await (await fetch(`http://${address}/api/v1/query?query=${encodeURIComponent(expression)}`)).json();
    if (reply.status !== "success") throw new Error(`${expression}: ${reply.error}`);
    return reply.data.result;
  };
  await prometheus.until(async () => (await query("brine_ready")).length > 0, { what: "a first scrape" });
  return query;
}
