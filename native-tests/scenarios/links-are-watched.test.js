import t from "tap";
import { checks, openConnection } from "../health/helpers.js";
import { createSite, eventually, startProxy } from "../support/index.js";
import { answeredBy, complaints, status } from "./helpers.js";

t.jobs = 2;

t.test("a minion whose publish link is cut is named, although it calls in and shares its address", async (t) => {
  const site = await createSite(t, { brine: { publish: { hold_seconds: 1 } } });
  const master = await site.startBrine();
  const link = await startProxy(site, site.ports.publish);
  const steady = await site.startCrowd(4);
  const cut = await site.startSimulated("cut", { publishPort: link.port });
  await answeredBy(site, [...steady, cut]);

  link.disconnect();
  const peers = [{ address: "127.0.0.1", ids: ["cut"] }];
  t.match(await master.waitForLog(/not receiving jobs/), { level: "warn", count: 1, peers });
  t.ok(await cut.pillar());
  await answeredBy(site, steady);
  t.match(await status(site), { ready: true, minions: { connected: 5 }, publish: { notReceiving: peers } });
  t.match((await checks(site)).subscribers, { ok: false, detail: "1 minions that call in but are not subscribed" });
  t.match((await site.run("brine-run", ["manage.why", "cut"])).stdout, /not subscribed.*was closed from its side/);

  await link.restore();
  t.ok(await eventually(async () => (await checks(site)).subscribers.ok), "and no longer once it is back");
});

t.test("heartbeats keep a proxy from closing the links of idle minions", async (t) => {
  const heartbeats = { zmq_heartbeat_ivl: 500, zmq_heartbeat_timeout: 2500 };
  const site = await createSite(t, { ...heartbeats, brine: { publish: { beacon_seconds: 3600 } } });
  const master = await site.startBrine();
  const [publish, request, control] = await Promise.all(
    [site.ports.publish, site.ports.request, site.ports.request].map((port) =>
      startProxy(site, port, { idleMs: 5000 }),
    ),
  );
  const minions = await site.startCrowd(3, { port: request.port, publishPort: publish.port });

  // Links that say nothing show that the timeout has passed, twice over.
  for (let timeouts = 1; timeouts <= 2; timeouts++) {
    await openConnection(site, control.port);
    await eventually(() => control.idleCloses === timeouts);
  }
  t.match(publish, { accepted: 3, idleCloses: 0 });
  t.match(request, { accepted: 3, idleCloses: 0 });
  await answeredBy(site, minions);
  t.same(complaints(master), []);
});
