import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, statSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { readableLine } from "../../dist/observability/log-readable.js";
import { brineProgram, createSite, eventually } from "../support/index.js";
import { failedStart, NOBODY, without, withoutNamespaces, withoutOtherUser } from "./helpers.js";

t.jobs = 2;

const records = (path) => readFileSync(path, "utf8").trim().split("\n").map(JSON.parse);

t.test("the log file has its own level and follows SIGHUP, and the pidfile lasts as long as the master", async (t) => {
  const site = await createSite(t, { log_level: "debug", log_level_logfile: "info" });
  const [logFile, pidfile] = [site.path("var/log/salt/master"), site.path("var/run/salt-master.pid")];
  site.write("var/run/salt-master.pid", "999999999 left by a crash\n");
  const master = await site.startBrine({ args: ["-l", "error"] });
  t.equal(readFileSync(pidfile, "utf8"), `${master.pid}\n`);
  await eventually(() => records(logFile).some(({ level, msg }) => level === "info" && /is ready/.test(msg)));

  renameSync(logFile, `${logFile}.1`);
  master.signal("SIGHUP");
  await eventually(() => records(logFile).some(({ msg }) => msg === "reopened the log"));
  t.same(await master.stop(), { code: 0, signal: null });
  t.equal(records(logFile).at(-1).msg, "stopped");
  t.equal(master.output, "", "-l overrides log_level");
  t.notOk(existsSync(pidfile));
});

t.test("a log file that cannot be written is reported once, and the master carries on", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine({ args: ["--log-file", "/dev/full"] });
  await master.waitForLog(/is ready/);
  t.equal(master.log.filter(({ msg }) => /cannot write to log_file \/dev\/full: ENOSPC/.test(msg)).length, 1);
});

t.test("log_file may name syslog, as in Salt", { skip: without("logger") }, async (t) => {
  const syslog = createSocket("udp4");
  t.teardown(() => syslog.close());
  await once(syslog.bind(0, "127.0.0.1"), "listening");
  const lines = [];
  syslog.on("message", (line) => lines.push(String(line)));
  const site = await createSite(t, { log_file: `udp://127.0.0.1:${syslog.address().port}/LOG_DAEMON` });
  await site.startBrine();
  t.match(await eventually(() => lines.find((line) => /is ready/.test(line))), /^<30>.*brine-master/, "daemon.info");
});

t.test("the log is readable on a terminal, which is told of readiness", { skip: without("script") }, async (t) => {
  const site = await createSite(t, { log_level: "warning" });
  const command = (...args) => [...brineProgram("brine-master"), "-c", site.configDir, ...args].join(" ");
  const inTerminal = (...args) =>
    site.spawn("script", ["-qec", command(...args), "/dev/null"], { env: { BRINE_SALT_PYTHON: "none" } });
  const quiet = inTerminal();
  t.ok(await quiet.waitForOutput(/^Brine \S+ is ready: publish 127\.0\.0\.1:\d+/m));
  await quiet.kill();
  t.ok(await inTerminal("-l", "info").waitForOutput(/^\d\d:\d\d:\d\d INFO {2}Brine \S+ is ready/m));
});

t.test("text from a minion cannot steer a terminal or forge a line", async (t) => {
  const line = JSON.stringify({ level: "warn", time: new Date(), msg: "a\nb\u001b[2J", id: "x\u009b" });
  t.match(readableLine(line), /^\S+ WARN {2}a\\x0ab\\x1b\[2J id="x\\x9b"\n$/);
});

t.test("the master drops to user, with its groups", { skip: withoutOtherUser() || withoutNamespaces }, async (t) => {
  const site = await createSite(t, { user: "nobody", auto_accept: true });
  const groups = site.write("group", "deploy:x:4242:nobody\n");
  const wrapper = ["unshare", "-m", "sh", "-c", `mount --bind ${groups} /etc/group && exec "$@"`, "sh"];
  const master = await site.startBrine({ wrapper });
  await site.startSimulated("web1", { accept: false });
  for (const pid of [master.pid, ...master.descendants()]) {
    const status = readFileSync(`/proc/${pid}/status`, "utf8");
    t.match(status, /^Uid:(\s+65534){4}$/m);
    t.match(status, /^Gid:(\s+65534){4}$/m);
    t.match(status, /^Groups:\s+4242 65534\s*$/m);
  }
  t.equal(statSync(site.path("var/run/salt-master.pid")).uid, 65534, "Salt's package takes the user from the pidfile");
  const paths = [site.pkiDir, site.cacheDir, site.sockDir].flatMap((folder) => [
    folder,
    ...readdirSync(folder, { recursive: true }).map((name) => join(folder, name)),
  ]);
  const others = [...paths, site.path("var/log/salt/master")].filter((path) => statSync(path).uid !== NOBODY);
  t.same(others, [], "all that it made is the user's");
  t.same(await master.stop(), { code: 0, signal: null });
  t.equal(readFileSync(site.path("var/run/salt-master.pid"), "utf8"), "", "a pidfile it may not remove is emptied");
});

t.test("a user that cannot work is refused by name", { skip: withoutOtherUser() }, async (t) => {
  const site = await createSite(t, { user: "no-such-user" });
  t.match(await failedStart(site), { code: "USER_UNKNOWN", msg: `user: no-such-user (${site.configDir}/master:` });
  site.configure({ user: "root" });
  t.match(await failedStart(site, { uid: NOBODY, gid: NOBODY }), { code: "USER_SWITCH_DENIED" });
  site.configure({ user: "nobody" });
  mkdirSync(site.pkiDir, { mode: 0o700 });
  t.match(await failedStart(site), { code: "PATH_UNUSABLE", remedy: `chown -R nobody ${site.pkiDir}` });
});

t.test("a mistake on the command line is named", async (t) => {
  const site = await createSite(t);
  t.match(await site.run("brine-master", ["-l", "loud"]), { code: 1, stderr: '"loud" is not a log level' });
  t.match(await site.run("brine-master", ["stauts"]), { code: 64, stderr: "unknown command 'stauts'" });
  t.match(await site.run("brine-master", ["-d"]), { code: 64, stderr: "stays in the foreground" });
  t.match(await site.run("brine-master", ["wait", "-t", "soon"]), { code: 64, stderr: "number of seconds" });
});
