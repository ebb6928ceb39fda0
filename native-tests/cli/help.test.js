import { readFileSync } from "node:fs";
import t from "tap";
import { brineProgram, createSite, run, runOrThrow } from "../support/index.js";

const fromProject = (path) => new URL(`../../${path}`, import.meta.url).pathname;
const COMMANDS = ["brine", "brine-fleet", "brine-key", "brine-run"];

t.test("each command has a version, and help with examples, without any config", async (t) => {
  const { version } = JSON.parse(readFileSync(fromProject("package.json"), "utf8"));
  for (const name of COMMANDS) {
    const [node, script] = brineProgram(name);
    const ask = (flag) => run(node, [script, flag], { env: { SALT_CONFIG_DIR: "/nonexistent" } });
    t.match(await ask("--version"), { code: 0, stdout: `${name} ${version}\n` });
    t.match(await ask("--help"), { code: 0, stdout: new RegExp(`\nExamples:\n  ${name}\\s`) });
    t.match(await ask("--nonsense"), { code: 64, stderr: /unknown option '--nonsense'/ });
  }
});

t.test("bash completes options, their values, minions and runners", async (t) => {
  const site = await createSite(t);
  for (const id of ["web1", "web$(false)", "db1"]) site.acceptKey(id, "key");
  const commands = COMMANDS.map((name) => `${name}() { '${brineProgram(name).join("' '")}' "$@"; }`).join("\n");
  const script = `${commands}
    source '${fromProject("completions/brine.bash")}'
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _brine
    echo "\${COMPREPLY[*]}"`;
  const complete = async (...words) => (await runOrThrow("bash", ["-c", script, "bash", ...words])).stdout.trim();
  t.equal(await complete("brine", "--batch-s"), "--batch-safe-limit --batch-safe-size");
  t.equal(await complete("brine", "--out", "=", "j"), "json");
  t.equal(await complete("brine", "-c", site.configDir, "-v", "web"), String.raw`web\$\(false\) web1`);
  t.equal(await complete("brine", "-t", "5", "web1", "test.p"), "test.ping");
  t.equal(
    await complete("brine-fleet", "-c", site.configDir, "--failed", ""),
    String.raw`serve db1 web\$\(false\) web1`,
  );
  t.equal(await complete("brine-run", "jobs.lo"), "jobs.lookup_jid");
});

t.test("brine starts without the master's libraries", async (t) => {
  const [node, script] = brineProgram("brine");
  const { stderr } = await run(node, [script, "--version"], { env: { NODE_DEBUG: "esm,module" } });
  t.ok(stderr.includes("dist/client/job.js") && stderr.includes("commander"), "the debug output names what is loaded");
  t.equal(stderr.match(/node_modules\/(?:prom-client|pino|@nats-io|lru-cache)/)?.[0], undefined);
});
