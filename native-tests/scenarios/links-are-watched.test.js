import t from "tap";
import { checks, openConnection } from "../health/helpers.js";
import { createSite, eventually, startProxy } from "../support/index.js";
import { answeredBy, complaints, status } from "./helpers.js";

t.jobs = 2;

t.test("a minion whose publish link is cut in silence is reported, although its own calls arrive", async (t) => {
  const heartbeats = { zmq_heartbeat_ivl: 500, zmq_heartbeat_timeout: 4000 };
  const site = await createSite(t, { ...heartbeats, brine: { publish: { hold_seconds: 2 } } });
  const master = await site.startBrine();
  const steady = await site.startCrowd(4, (n) => ({ sourceAddress: `127.0.0.${10 + n}` }));
  const link = await startProxy(site, site.ports.publish, { localAddress: "127.0.0.20" });
  const cut = await site.startSimulated("cut", { sourceAddress: "127.0.0.20", publishPort: link.port });
  await answeredBy(site, [...steady, cut]);

  link.cut = true;
  const peers = [{ address: "127.0.0.20", ids: ["cut"] }];
  t.match(await master.waitForLog(/not receiving jobs/), { level: "warn", count: 1, peers });
  t.ok(await cut.pillar());
  await answeredBy(site, steady);
  t.match(await status(site), { ready: true, minions: { connected: 5 }, publish: { notReceiving: peers } });
  t.match((await checks(site)).subscribers, { ok: false, detail: "1 addresses with minions but no subscriber" });

  link.cut = false;
  await cut.subscribe();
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

  // Links that say nothing show that the timeout has passed, three times over.
  for (let timeouts = 1; timeouts <= 3; timeouts++) {
    await openConnection(site, control.port);
    await eventually(() => control.idleCloses === timeouts);
  }
  t.match(publish, { accepted: 3, idleCloses: 0 });
  t.match(request, { accepted: 3, idleCloses: 0 });
  await answeredBy(site, minions);
  t.same(complaints(master), []);
});
