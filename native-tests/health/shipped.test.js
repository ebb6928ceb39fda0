import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { createSite, eventually, freePort, PROJECT_DIR, run } from "../support/index.js";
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
  const result = await run("systemd-analyze", ["verify", join(PROJECT_DIR, "systemd/brine-master.service")]);
  t.equal(result.code, 0);
  t.notMatch(result.stderr, /brine-master/, "with no warning");
});

t.test(
  "systemd hears READY, then WATCHDOG, then STOPPING",
  { skip: without("systemd-notify") || without("python3") },
  async (t) => {
    const site = await createSite(t);
    const script = `import socket
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind("${site.path("notify")}")
print("listening", flush=True)
while True:
    print(listener.recv(4096).decode(), flush=True)`;
    const systemd = site.spawn("python3", ["-c", script]);
    await systemd.waitForOutput(/listening/);
    const env = { NOTIFY_SOCKET: site.path("notify"), WATCHDOG_USEC: "600000" };
    const master = await site.startBrine({ env, wait: false });
    await systemd.waitForOutput(/^READY=1$/m);
    t.equal((await site.health("/readyz")).status, 200, "READY comes no earlier than readiness");
    await systemd.waitForOutput(/READY=1[\s\S]*WATCHDOG=1[\s\S]*WATCHDOG=1/);
    const [daemon] = master.descendants(/publish-daemon/);
    t.notMatch(readFileSync(`/proc/${daemon}/environ`, "utf8"), "NOTIFY_SOCKET");
    t.same(await master.stop(), { code: 0, signal: null });
    t.ok(await systemd.waitForOutput(/^STOPPING=1$/m));
  },
);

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
