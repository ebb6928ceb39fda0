import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { datagramSender } from "../../dist/os/unix-datagram.js";
import { createSite, eventually, freePort, PROJECT_DIR, run, sharedKeyPair } from "../support/index.js";
import { pinged, without } from "./helpers.js";

t.jobs = 2;

const shipped = (path) => readFileSync(join(PROJECT_DIR, path), "utf8");

t.test("HAProxy, with the shipped config, marks the master down and up", { skip: without("haproxy") }, async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  const front = { publish: await freePort(), request: await freePort() };
  const config = shipped("conf/haproxy.cfg")
    .replace("bind :4505", `bind 127.0.0.1:${front.publish}`)
    .replace("bind :4506", `bind 127.0.0.1:${front.request}`)
    .replace("192.0.2.11:4505", `127.0.0.1:${site.ports.publish}`)
    .replace("192.0.2.11:4506", `127.0.0.1:${site.ports.request}`)
    .replace("port 4507", `port ${site.ports.health}`);
  t.notMatch(config, /192\.0\.2|bind :/, "only the addresses were changed, and all of them");
  const haproxy = site.spawn("haproxy", ["-db", "-f", site.write("haproxy.cfg", config)]);
  const marked = (state) =>
    Promise.all(["publish", "request"].map((port) => haproxy.waitForOutput(`salt_${port}/master1 is ${state}`)));
  const minion = await site.startSimulated("web1", { port: front.request, publishPort: front.publish });
  t.same(await pinged(site), ["web1"]);

  await site.run("brine-master", ["drain"]);
  await marked("DOWN, reason: Layer7 wrong status, code: 503");
  await eventually(() => !minion.subscribed, { what: "the minion to be sent away" });
  await site.run("brine-master", ["resume"]);
  await marked("UP");
  await eventually(async () => (await pinged(site, "*", ["-t", "1"])).length === 1);
  t.same(await pinged(site), ["web1"], "once the minion is back, no job is lost");
  t.equal(master.exit, undefined);
});

t.test("the unit passes systemd-analyze", { skip: without("systemd-analyze") }, async (t) => {
  const result = await run("systemd-analyze", [
    "verify",
    "--man=no",
    join(PROJECT_DIR, "systemd/brine-master.service"),
  ]);
  t.equal(result.code, 0);
  t.notMatch(result.stderr, /brine-master/, "with no warning");
});

/** Prints each notice with the pid of its sender. */
async function listenAsSystemd(site, address) {
  const script = `import socket, struct, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
listener.bind(sys.argv[1].replace("@", "\\0"))
print("listening", flush=True)
while True:
    text, [(_, _, credentials)], _, _ = listener.recvmsg(4096, 64)
    print(f"from {struct.unpack('3i', credentials)[0]}\\n{text.decode()}", flush=True)`;
  const systemd = site.spawn("python3", ["-c", script, address]);
  await systemd.waitForOutput(/listening/);
  return systemd;
}

t.test("systemd hears READY, WATCHDOG and STOPPING from the main process", { skip: without("python3") }, async (t) => {
  const site = await createSite(t);
  const systemd = await listenAsSystemd(site, site.path("notify"));
  const env = { NOTIFY_SOCKET: site.path("notify"), WATCHDOG_USEC: "600000" };
  const master = await site.startBrine({ env, wait: false });
  await systemd.waitForOutput(/^READY=1$/m);
  t.equal((await site.health("/readyz")).status, 200, "READY comes no earlier than readiness");
  await systemd.waitForOutput(/READY=1[\s\S]*WATCHDOG=1[\s\S]*WATCHDOG=1/);
  const [daemon] = master.descendants(/publish-daemon/);
  t.notMatch(readFileSync(`/proc/${daemon}/environ`, "utf8"), "NOTIFY_SOCKET");
  t.same(await master.stop(), { code: 0, signal: null });
  t.ok(await systemd.waitForOutput(/^STOPPING=1$/m));
  // systemd 239 drops a notice whose sender has exited.
  t.strictSame(new Set(systemd.stdout.match(/^from .*/gm)), new Set([`from ${master.pid}`]));
});

t.test(
  "a notice reaches an abstract socket, and a missing one is an error",
  { skip: without("python3") },
  async (t) => {
    const site = await createSite(t);
    const systemd = await listenAsSystemd(site, `@${site.dir}`);
    (await datagramSender(`@${site.dir}`))("READY=1");
    await systemd.waitForOutput(/^READY=1$/m);
    const send = await datagramSender(site.path("missing"));
    t.throws(() => send("READY=1"), /missing: ENOENT/);
  },
);

t.test("after a restart, READY waits for the minion on the master's host", { skip: without("python3") }, async (t) => {
  const site = await createSite(t);
  const systemd = await listenAsSystemd(site, site.path("notify"));
  const env = { NOTIFY_SOCKET: site.path("notify"), WATCHDOG_USEC: "600000" };
  const first = await site.startBrine({ env });
  const minion = await site.startSimulated("local");
  await first.stop();
  await minion.stop();

  const { pid } = await site.startBrine({ env });
  const heard = (notice) => new RegExp(`^from ${pid}\\n${notice}=1$`, "gm");
  await systemd.until(() => systemd.stdout.match(heard("WATCHDOG"))?.length >= 3);
  t.notMatch(systemd.stdout, heard("READY"));
  await site.startSimulated("local");
  await systemd.waitForOutput(heard("READY"), { timeoutMs: 10_000 });
});

t.test("a member that starts while NATS is down passes the probes that Kubernetes kills for", async (t) => {
  const site = await createSite(t, { brine: { cluster: { nats: [`127.0.0.1:${await freePort()}`] } } });
  const { privateKey, publicKey } = await sharedKeyPair();
  site.write("pki/master.pem", privateKey, { mode: 0o600 });
  site.write("pki/master.pub", publicKey);
  const master = await site.startBrine({ wait: false });
  const probe = (name) =>
    site.health(new RegExp(`${name}Probe:\\s+httpGet: { path: (/\\w+)`).exec(shipped("docs/health.md"))[1]);
  await master.until(async () => (await probe("startup")).status === 200);
  t.equal((await probe("liveness")).status, 200);
  t.match(await probe("readiness"), { status: 503, body: "NATS" });
});

t.test("the alert rules and the metrics are valid", { skip: without("promtool") }, async (t) => {
  t.match(await run("promtool", ["check", "rules", join(PROJECT_DIR, "conf/alerts.yml")]), { code: 0 });
  const site = await createSite(t);
  await site.startBrine();
  const { body } = await site.health("/metrics");
  t.match(await run("promtool", ["check", "metrics"], { input: body }), { code: 0, stderr: /^$/ });
  const exposed = [...body.matchAll(/^# TYPE (\w+)/gm)].map(([, name]) => name);
  const named = (text) => text.match(/\b(brine|process|nodejs)_\w+/g).map((name) => name.replace(/_bucket$/, ""));
  t.same(
    exposed.filter((name) => !named(shipped("docs/health.md")).includes(name)),
    [],
    "each metric is documented",
  );
});

t.test("the sample config loads, and shows the true defaults", async (t) => {
  const site = await createSite(t);
  const load = (text) => {
    site.write("etc/master", text);
    const { salt, brine, warnings, raw } = loadConfig(site.configDir);
    return { settings: { salt, brine, warnings }, written: raw.size };
  };
  const commented = load(shipped("conf/master"));
  const uncommented = load(shipped("conf/master").replace(/^#(?=\w| {2}\s*[\w-])/gm, ""));
  t.ok(uncommented.written > 20);
  t.strictSame(uncommented.settings, commented.settings);
});
