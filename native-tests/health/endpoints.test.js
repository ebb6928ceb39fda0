import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { Checks } from "../../dist/observability/checks.js";
import { probeRequestPort } from "../../dist/requests/probe.js";
import { connectRaw, greeting } from "../publish/rig.js";
import { createSite, eventually } from "../support/index.js";
import { checks, listenOn, openConnection, pinged, without } from "./helpers.js";

const FAST = { timeout: 1, gather_job_timeout: 1 };

/** Probes the site's request port from this process. */
function startProbe(t, site) {
  const [logged, own] = [[], new Checks()];
  const log = { error: (line) => logged.push(line), warn() {} };
  probeRequestPort({ config: loadConfig(site.configDir), log, checks: own, onStop: (stop) => t.teardown(stop) });
  return { logged, read: () => own.readiness().checks[0] };
}

t.test("three minions, one of them stopped, give exact figures, and a probe publishes nothing", async (t) => {
  const site = await createSite(t, FAST);
  await site.startBrine();
  const [m1, , m3] = await site.startCrowd(3, { prefix: "secret-name" });
  m3.stop();
  await site.run("brine", ["*", "test.ping", "--async"]);
  const figures = async () => ({
    accepted: await site.metric("brine_minions_accepted"),
    connected: await site.metric("brine_minions_connected"),
    jobs: await site.metric("brine_jobs_total"),
    returns: await site.metric("brine_returns_total"),
    missing: (await site.metric("brine_job_targets_total")) - (await site.metric("brine_returns_total")),
  });
  await eventually(async () => (await figures()).returns === 2 && (await figures()).connected === 2);
  t.same(await figures(), { accepted: 3, connected: 2, jobs: 1, returns: 2, missing: 1 });

  for (const path of ["/livez", "/readyz", "/healthz"]) {
    t.match(await site.health(path), { status: 200, body: /ok\n$/ }, path);
    const asJson = await site.health(path, { headers: { accept: "application/json" } });
    t.match(JSON.parse(asJson.body), { ok: true, checks: Array });
  }
  t.match((await site.health("/readyz?verbose")).body, `[+] request_port: a ping to 127.0.0.1:${site.ports.request}`);
  for (const path of ["/healthz?verbose", "/metrics"]) t.notMatch((await site.health(path)).body, "secret-name");
  t.equal((await site.health("/")).status, 404);
  t.equal((await fetch(`http://127.0.0.1:${site.ports.health}/readyz`, { method: "POST" })).status, 405);
  t.same(await pinged(site, m1.id), [m1.id]);
  t.equal(m1.jobs.length, 2, "the minion saw the two pings and nothing else");

  const malformed = await openConnection(site, site.ports.health);
  await once(malformed.end("\x00\xff not HTTP\r\n\r\n"), "close");
  for (let idle = 0; idle < 60; idle++) await openConnection(site, site.ports.health);
  t.equal((await site.health("/readyz")).status, 200, "idle connections crowd out no probe");
});

t.test("minions behind one address are each present, by id, also just after a restart", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  await site.startCrowd(3, (n) => ({ sourceAddress: "127.0.0.77", grains: { ipv4: [`10.0.0.${n}`] } }));
  await site.restartBrine();
  (await connectRaw(site)).write(greeting("has-no-key"));
  await eventually(async () => (await site.metric("brine_subscribers")) === 4);
  t.match((await site.run("brine-run", ["manage.why", "m1", "--out=json"])).json, { m1: { reason: "connected" } });
  t.same((await site.run("brine-run", ["manage.present", "--out=json"])).json, ["m1", "m2", "m3"]);
  t.equal(await site.metric("brine_minions_connected"), 3);
});

t.test("a master is ready only once both ports serve, and stays ready while 500 minions sign in", async (t) => {
  const site = await createSite(t, { brine: { health: { probe_seconds: 0.2 } } });
  const master = await site.startBrine();
  t.match(await checks(site), { request_port: { ok: true }, publish_port: { ok: true } });
  let crowd;
  const signingIn = site.startCrowd(500, { subscribe: false }).finally(() => {
    crowd = true;
  });
  const statuses = new Set();
  await eventually(async () => statuses.add((await site.health("/readyz")).status) && crowd, { timeoutMs: 180_000 });
  await signingIn;
  t.same([...statuses], [200]);
  t.ok((await site.metric("brine_sign_ins_total")) >= 500);
  t.same(
    master.log.filter(({ level }) => level === "error"),
    [],
  );
});

t.test("a busy master does not take its own delay for a dead request port", async (t) => {
  const site = await createSite(t, { brine: { health: { probe_timeout_seconds: 0.25 } } });
  const master = await site.startBrine();
  master.freeze();
  const { logged, read } = startProbe(t, site);
  // The probe's own event loop, here this test's, is kept from rest for five timeouts.
  for (const until = Date.now() + 1250; Date.now() < until; ) await setImmediate();
  master.thaw();
  t.same(logged, []);
  t.ok(await eventually(() => read().ok));
});

t.test("a request port that accepts and does not answer fails the probe, until it answers again", async (t) => {
  const site = await createSite(t, { brine: { health: { probe_seconds: 0.1, probe_timeout_seconds: 0.5 } } });
  const deaf = await listenOn(site, site.ports.request, (socket) => socket.on("error", () => {}).resume());
  const { logged, read } = startProbe(t, site);
  await eventually(() => logged.length > 0);
  t.match(read(), { ok: false, detail: "failed: no answer within 0.5 s" });
  deaf.close();
  await site.startBrine();
  t.ok(await eventually(() => read().ok));
});

t.test(
  "400 silent connections under a limit of 256 descriptors harm no minion",
  { skip: without("prlimit") },
  async (t) => {
    const site = await createSite(t, { brine: { limits: { handshake_seconds: 6 } } });
    const master = await site.startBrine({ wrapper: ["prlimit", "--nofile=256"] });
    await site.startCrowd(3);
    const silent = [];
    for (let count = 0; count < 400; count++) silent.push(await openConnection(site, site.ports.request));

    await master.waitForLog(/limit of 256/);
    t.match((await checks(site)).descriptors, { ok: false, detail: "of a limit of 256; raise LimitNOFILE" });
    t.same(await pinged(site), ["m1", "m2", "m3"]);
    t.equal((await site.health("/readyz")).status, 200);

    await eventually(() => silent.every((socket) => socket.destroyed), { what: "the silent connections to be closed" });
    await eventually(async () => (await checks(site)).descriptors.ok);
    t.ok(await site.startSimulated("newcomer"));
  },
);
