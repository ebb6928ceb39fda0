import t from "tap";
import { createSite, eventually, newKeyPair, startProxy, withoutSalt } from "../support/index.js";
import { smallCluster, startAll, withoutNats } from "./helpers.js";

const ping = async (site) => (await site.run("brine", ["web1", "test.ping", "--out=json", "-t", "60"])).json;

t.test("a minion that asks one member and listens to another", { skip: withoutSalt || withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2);
  const keys = await newKeyPair();
  cluster.members[0].acceptKey("web1", keys.publicKey);
  const [asked, heard] = await startAll(cluster);
  const { front } = cluster;
  const request = await startProxy(front, front.ports.request, { host: asked.host });
  const publish = await startProxy(front, front.ports.publish, { host: heard.host });
  await front.startMinion("web1", { keys, config: { master_port: request.port, publish_port: publish.port } });
  await cluster.settled({ subscribers: 1 });
  t.same([await asked.metric("brine_subscribers"), await heard.metric("brine_subscribers")], [0, 1]);

  for (const site of cluster.members) {
    t.same(await ping(site), { web1: true });
    const bus = await site.listen();
    site.write("cache/.dfn", "", { mode: 0o400 });
    await bus.waitFor("key");
    t.same(await ping(site), { web1: true }, "also after a rotation");
  }
});

t.test("Salt's plain multi-master set-up needs no NATS", { skip: withoutSalt }, async (t) => {
  const [masterKey, keys] = [await newKeyPair(), await newKeyPair()];
  const sites = [await createSite(t), await createSite(t)];
  for (const site of sites) {
    site.acceptKey("web1", keys.publicKey);
    site.write("pki/master.pem", masterKey.privateKey, { mode: 0o600 });
    await site.startBrine();
  }
  const master = sites.map(({ ports }) => `127.0.0.1:${ports.request}`);
  await sites[0].startMinion("web1", { keys, release: "3006", config: { master } });
  for (const site of sites) {
    await eventually(async () => (await site.metric("brine_subscribers")) === 1);
    t.same(await ping(site), { web1: true });
  }
  await sites[0].master.kill();
  t.same(await ping(sites[1]), { web1: true }, "one answers while the other is down");
});
