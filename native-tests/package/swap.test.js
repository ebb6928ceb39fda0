// The decisions of `brine-master swap`, against a model of systemd. native-tests/long/packages.js has the real one.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { dropInsFor, flagsInUnit, readDropIns, writeDropIns } from "../../dist/cli/master/swap/drop-ins.js";
import { Swap } from "../../dist/cli/master/swap/swap.js";
import { without } from "../health/helpers.js";
import { createSite, PROJECT_DIR, run, tempDir } from "../support/index.js";

const SALT = "salt-master.service";
const BRINE = "brine-master.service";
const SYNDIC = "salt-syndic.service";
const DROP_INS = dropInsFor(["/usr/bin/env", "brine-master"], {});

/** A host on which Salt runs. `answers` says which minions answer which master. */
function model(t) {
  const dropInDir = join(tempDir(t), `${SALT}.d`);
  const unit = (active, more) => ({ load: "loaded", active, pid: 1, files: [], dependents: [], ...more });
  const host = {
    dropInDir,
    units: {
      [SALT]: unit("active", { enabled: true, dependents: [SYNDIC] }),
      [BRINE]: unit("inactive", { enabled: false }),
      [SYNDIC]: unit("active"),
    },
    master: "Salt",
    configured: "Salt",
    answers: { Salt: ["db1", "web1"], Brine: ["db1", "web1"] },
    checkPasses: true,
    changes: [],
    said: [],
    interruption: new AbortController(),
  };
  const systemd = {
    state: async (name) => ({ ...host.units[name] }),
    lastFatalLine: async () => "port 4507 is taken",
    async run(verb, ...args) {
      const name = args.at(-1);
      const target = host.units[name];
      host.changes.push(verb);
      if (verb === "daemon-reload") host.configured = readDropIns(dropInDir).size > 0 ? "Brine" : "Salt";
      if (verb === "enable" || verb === "disable") target.enabled = verb === "enable";
      if (verb === "stop") {
        for (const stopped of [name, ...target.dependents]) host.units[stopped].active = "inactive";
        host.master = undefined;
      }
      if (verb !== "start") return;
      const program = { [SALT]: host.configured, [BRINE]: "Brine" }[name];
      target.active = program && program === host.cannotStart ? "failed" : "active";
      if (target.active === "failed") throw new Error("the job failed");
      host.master = program ?? host.master;
    },
  };
  const site = {
    check: async () => host.checkPasses,
    async ping(ids) {
      host.onPing?.();
      return host.answers[host.master].filter((id) => ids?.includes(id) ?? true);
    },
    brinePid: async () => (host.master === "Brine" ? 1 : undefined),
    explain: async (ids) => new Map(ids.map((id) => [id, "its key was refused"])),
  };
  const parts = {
    systemd,
    site,
    dropInDir,
    say: (line) => host.said.push(line),
    interrupted: host.interruption.signal,
  };
  const swap = (options) => new Swap(parts, { dryRun: false, timeoutSeconds: 0, allowSilent: 0, ...options });
  return Object.assign(host, { in: (options) => swap(options).in(DROP_INS), out: (options) => swap(options).out() });
}

function runsSalt(t, host) {
  t.strictSame([host.master, host.units[SYNDIC].active, existsSync(host.dropInDir)], ["Salt", "active", false]);
}

t.test("in and out, each twice and each after a dry run", async (t) => {
  const host = model(t);
  for (const [direction, master] of Object.entries({ in: "Brine", out: "Salt" })) {
    const files = readDropIns(host.dropInDir);
    await host[direction]({ dryRun: true });
    t.strictSame([host.changes, readDropIns(host.dropInDir)], [[], files]);
    await host[direction]();
    t.strictSame([host.master, host.units[SYNDIC].active], [master, "active"]);
    t.strictSame(host.changes.splice(0), ["stop", "daemon-reload", "start", "start"]);
    await host[direction]();
    t.strictSame(host.changes, []);
  }
  runsSalt(t, host);
});

t.test("a refusal changes nothing", async (t) => {
  const cases = {
    "the check failed": (host) => Object.assign(host, { checkPasses: false }),
    "is masked": (host) => Object.assign(host.units[SALT], { load: "masked" }),
    "has no salt-master.service": (host) => Object.assign(host.units[SALT], { load: "not-found" }),
    "could not be asked": (host) => delete host.answers.Salt,
    interrupted: (host) => host.interruption.abort(),
  };
  for (const [message, prepare] of Object.entries(cases)) {
    const host = model(t);
    prepare(host);
    await t.rejects(host.in(), { code: "SWAP_REFUSED", message });
    t.strictSame([host.changes, existsSync(host.dropInDir)], [[], false]);
  }
});

t.test("a failure puts Salt back, and says why", async (t) => {
  const cases = {
    "Brine did not start: port 4507 is taken": (host) => Object.assign(host, { cannotStart: "Brine" }),
    "1 of 2 minions did not answer within 0 s": (host) => host.answers.Brine.pop(),
    "the command was interrupted before all minions had answered": (host) => {
      host.answers.Brine = [];
      host.onPing = () => host.master === "Brine" && host.interruption.abort();
    },
  };
  for (const [reason, prepare] of Object.entries(cases)) {
    const host = model(t);
    prepare(host);
    await t.rejects(host.in(), { code: "SWAP_FAILED", message: `${reason}. Salt is back` });
    runsSalt(t, host);
  }
});

t.test("a failure to go back is not called a success", async (t) => {
  const host = Object.assign(model(t), { cannotStart: "Salt" });
  host.answers.Brine = [];
  await t.rejects(host.in(), { message: /NO MASTER MAY BE RUNNING/ });
});

t.test("late minions are waited for, and silent ones are named even when they are allowed", async (t) => {
  const late = model(t);
  const rounds = [["db1", "web1"], ["web1"], ["db1"]];
  late.onPing = () => Object.assign(late.answers, { [late.master]: rounds.shift() });
  await late.in({ timeoutSeconds: 60 });
  t.strictSame([late.master, rounds], ["Brine", []]);

  const host = model(t);
  host.answers.Brine.pop();
  await host.in({ allowSilent: 1 });
  t.equal(host.master, "Brine");
  t.ok(host.said.includes("  web1: its key was refused"));
});

t.test("Brine's own unit is taken over, or restored", async (t) => {
  const host = Object.assign(model(t), { master: "Brine" });
  Object.assign(host.units[SALT], { active: "inactive", enabled: false, pid: 0 });
  Object.assign(host.units[BRINE], { active: "active", enabled: true });
  const states = () => [SALT, BRINE].map((name) => `${host.units[name].active} ${host.units[name].enabled}`);
  // With no main process, the unit does not count as running Brine.
  await t.rejects(host.in(), { message: /started another program than Brine.*The units are as they were/ });
  t.strictSame(states(), ["inactive false", "active true"]);
  host.units[SALT].pid = 1;
  await host.in();
  t.strictSame(states(), ["active true", "inactive false"]);
});

t.test("swap out gets to Salt from any state of Brine's, but starts no unit that was stopped", async (t) => {
  for (const [active, master] of Object.entries({
    active: "Salt",
    activating: "Salt",
    failed: "Salt",
    inactive: undefined,
  })) {
    const host = model(t);
    await host.in();
    host.master = undefined;
    host.units[SALT].active = active;
    await host.out();
    t.strictSame([host.master, existsSync(host.dropInDir)], [master, false], active);
  }
  const host = model(t);
  await host.in();
  host.answers.Salt = [];
  await t.rejects(host.out(), { code: "SWAP_FAILED", message: "swapped out, but 2 of 2 minions did not answer" });
  runsSalt(t, host);
});

t.test("the unit's flags carry over, as systemd reads them", async (t) => {
  const unit = "[Service]\nExecStart=/usr/bin/salt-master -l debug\n";
  const override = `[Service]\r
ExecStart=\r
 ExecStart = /usr/bin/python3 /usr/bin/salt-master -c '/srv/my salt' \\\r
  --log-file=/var/log/100%% -usalt -d $OPTIONS --pid-file %t/pid\r
#ExecStart=/bin/false -l all\r\n`;
  t.strictSame(flagsInUnit([unit, override]), {
    flags: { "config-dir": "/srv/my salt", "log-file": "/var/log/100%", user: "salt" },
    dropped: ["-d", "$OPTIONS", "--pid-file %t/pid"],
  });
  const flags = { "config-dir": String.raw`/a b/"c"/d\e/$f/%g/'h';`, "log-level": "info" };
  t.strictSame(flagsInUnit([unit, ...dropInsFor(["/my node", "/brine.js"], flags).values()]), { flags, dropped: [] });
});

t.test("the drop-ins hold every setting of Brine's unit, and leave the site's own alone", async (t) => {
  const settings = (text) =>
    text
      .split("\n[Service]\n")[1]
      .split("\n[")[0]
      .match(/^(?!Exec)\w+=.*/gm);
  const shipped = readFileSync(join(PROJECT_DIR, "systemd/brine-master.service"), "utf8");
  t.strictSame(settings(DROP_INS.get("00-brine.conf")), settings(shipped));
  const dir = tempDir(t);
  writeFileSync(join(dir, "override.conf"), "");
  writeDropIns(dir, DROP_INS);
  t.strictSame(readdirSync(dir).sort(), ["00-brine.conf", "override.conf", "zz-brine.conf"]);
  writeDropIns(dir, new Map());
  t.strictSame(readdirSync(dir), ["override.conf"]);
});

t.test("systemd takes Salt's unit with the drop-ins", { skip: without("systemd-analyze") }, async (t) => {
  const dir = tempDir(t);
  writeFileSync(join(dir, SALT), "[Service]\nExecStart=/nowhere/salt-master\n");
  writeDropIns(join(dir, `${SALT}.d`), DROP_INS);
  const { code, stderr } = await run("systemd-analyze", ["verify", "--man=no", join(dir, SALT)]);
  t.equal(code, 0);
  t.notMatch(stderr, /salt-master|brine/);
});

t.test("the command's dry run checks the unit's config, and prints the drop-ins", async (t) => {
  const site = await createSite(t);
  const unit = site.write("unit", `[Service]\nExecStart=/usr/bin/salt-master -c ${site.configDir} -l info\n`);
  mkdirSync(site.path("bin"));
  const systemctl = (script) => site.write("bin/systemctl", `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const env = { PATH: `${site.path("bin")}:${process.env.PATH}` };
  const dryRun = () => site.run("brine-master", ["swap", "in", "--dry-run"], { env });

  systemctl(`[ $1 = show ] && printf 'LoadState=loaded\\nActiveState=inactive\\nMainPID=0\\nFragmentPath=${unit}\\n'`);
  const { code, stdout } = await dryRun();
  t.equal(code, 0);
  t.match(stdout, /^ok +config /m);
  t.match(stdout, `/brine-master.js --config-dir ${site.configDir} --log-level info reload\n`);

  systemctl(`set -- $(cat /proc/$$/stat); [ "$6" = $$ ] && echo in a session of its own >&2; exit 1`);
  t.match(await dryRun(), { stderr: /in a session of its own/ }, "so the terminal's Ctrl-C cannot end a step halfway");

  systemctl("echo System has not been booted with systemd >&2; exit 1");
  t.match(await dryRun(), { code: 1, stderr: /not been booted.*SYSTEMD_FAILED/ });
});
