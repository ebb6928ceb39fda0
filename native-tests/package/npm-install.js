// For the two ways to install with npm, each followed by the main job with the installed commands alone.
import { cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { configText, createSite, PROJECT_DIR, runOrThrow, tempDir } from "../support/index.js";

const NOT_SOURCE = [".cache", ".git", ".tap", "coverage", "dist", "node_modules"];
export const manifest = JSON.parse(readFileSync(join(PROJECT_DIR, "package.json"), "utf8"));

/** `npm test` exports settings of this project, which a user's shell does not have. */
const outsideProject = {
  npm_config_local_prefix: undefined,
  npm_config_prefix: undefined,
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_update_notifier: "false",
  NODE_EXTRA_CA_CERTS: process.env.BRINE_TEST_CA_CERTS,
  BRINE_SALT_PYTHON: "none",
};
export const npm = (args, cwd) => runOrThrow("npm", args, { cwd, env: outsideProject, timeoutMs: 480_000 });

export function copyOfSource(t) {
  const copy = tempDir(t);
  cpSync(PROJECT_DIR, copy, { recursive: true, filter: (path) => !NOT_SOURCE.includes(relative(PROJECT_DIR, path)) });
  return copy;
}

export async function runsMainJob(t, prefix) {
  const site = await createSite(t);
  const options = { cwd: site.dir, env: outsideProject };
  const command = (name, ...args) => [join(prefix, "bin", name), ["-c", site.configDir, ...args], options];
  site.write("etc/minion", configText({ id: "web1", master_port: site.ports.request, acceptance_wait_time: 0.2 }));
  const master = site.spawn(...command("brine-master"));
  await master.until(async () => (await site.health("/readyz")).status === 200);
  const minion = site.spawn(...command("brine-minion"));
  await minion.waitForOutput(/waiting for the master to accept/);
  await runOrThrow(...command("brine-key", "-y", "-a", "web1"));
  await minion.waitForOutput(/is ready/);
  t.equal((await runOrThrow(...command("brine", "*", "test.ping", "-t", "60"))).stdout, "web1:\n    True\n");
  t.match((await runOrThrow(...command("brine-run", "jobs.list_jobs"))).stdout, "test.ping");
  const [url] = await site.spawn(...command("brine-fleet", "serve")).waitForOutput(/http:\S+(?=\n)/);
  for (const file of ["cli/fleet/page/app.js", "lib/preact.js"]) t.equal((await fetch(url + file)).status, 200, file);

  const importer = { cwd: join(prefix, "lib"), input: 'console.log(Object.keys(await import("brine")).length)' };
  t.ok((await runOrThrow(process.execPath, ["--input-type=module"], importer)).json > 0, "a program can import it");
  const installed = join(prefix, "lib/node_modules/brine");
  t.strictSame(readdirSync(join(prefix, "bin")).sort(), Object.keys(manifest.bin).sort());
  for (const folder of ["python", "conf", "systemd"])
    t.ok(existsSync(join(installed, folder)), `${folder}/ is shipped`);
  t.notOk(existsSync(join(installed, "node_modules/typescript")), "the build tools are not");
}
