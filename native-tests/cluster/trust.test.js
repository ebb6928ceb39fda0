import { readFileSync } from "node:fs";
import { jetstream } from "@nats-io/jetstream";
import { headers } from "@nats-io/transport-node";
import t from "tap";
import { createCluster } from "../../harness/cluster.js";
import { filesUnder } from "../security/helpers.js";
import { createSite, eventually, newKeyPair, runOrThrow } from "../support/index.js";
import { enrol, hasKey, keylessClient, notReady, smallCluster, startAll, withoutNats } from "./helpers.js";

t.test("a master without brine.cluster loads nothing of it", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine({ env: { NODE_DEBUG: "esm" } });
  t.match(master.stderr, "dist/master/lone.js");
  t.notMatch(master.stderr, /@nats-io|dist\/(master\/)?cluster\//);
});

t.test("a wrong setting is named, and no secret is shown", async (t) => {
  const site = await createSite(t);
  for (const [cluster, message] of [
    [{ nats: "nats://brine:hunter2@127.0.0.1:4222" }, /brine\.cluster\.nats must be .* no credentials/],
    [{ nats: ["127.0.0.1:1"], password: 424242 }, /brine\.cluster\.password must be text/],
    [{ nats: ["127.0.0.1:1"], tls: { ca_file: site.path("absent") } }, /CLUSTER_FILE_UNREADABLE.*tls\.ca_file/],
  ]) {
    site.configure({ brine: { cluster } });
    const { code, stderr } = await site.run("brine-master");
    t.match({ code, stderr }, { code: 1, stderr: message });
    t.notMatch(stderr, /hunter2|424242/);
  }
});

t.test("a NATS client without the master key", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2);
  const nats = await keylessClient(cluster);
  const seen = [];
  nats.subscribe("brine.>", {
    callback: (_error, { subject, data }) => seen.push({ subject, data: Buffer.from(data) }),
  });
  cluster.front.write("pillar/top.sls", "base: {'*': [data]}");
  cluster.front.write("pillar/data.sls", "password: pillar-secret");
  const [first, second] = await startAll(cluster);
  const minion = await enrol(second, "telltale-id", { grains: { role: "grain-secret" } });
  await enrol(second, "deleted-id");
  await first.run("brine-key", ["-y", "-d", "deleted-id"]);
  const echoed = await first.run("brine", ["telltale-id", "test.echo", "argument-secret", "--out=json"]);
  const written = () => seen.filter(({ subject }) => !subject.startsWith("brine.stored."));

  await t.test("reads nothing, on the wire or on the server's disk", async (t) => {
    t.same(echoed.json, { "telltale-id": "argument-secret" });
    const stored = filesUnder(cluster.nats[0].storeDir).map((path) => readFileSync(path));
    const everything = Buffer.concat([...stored, ...seen.flatMap(({ subject, data }) => [Buffer.from(subject), data])]);
    t.ok(written().length > 10);
    for (const text of ["telltale", "-secret", "test.echo", "PUBLIC KEY"]) t.notOk(everything.includes(text), text);
  });

  await t.test("gets no job run and no key accepted by writing old or changed entries", async (t) => {
    const bus = await first.listen();
    const entries = written();
    for (const { subject, data } of entries) {
      const changed = Buffer.from(data);
      changed[20] ^= 1;
      for (const blob of [data, changed]) await jetstream(nats).publish(subject, blob);
      const forged = headers();
      forged.set("Nats-Sequence", "1000000");
      nats.publish(subject.replace("brine.", "brine.stored."), data, { headers: forged });
    }
    await first.master.waitForLog(/overwrote an entry/);
    await cluster.settled();
    t.equal((await first.run("brine", ["telltale-id", "test.ping"])).code, 0);
    t.same(
      minion.jobs.map(({ fun }) => fun),
      ["test.echo", "test.ping"],
    );
    t.equal(bus.matching(/\/ret\//).length, 1);
    for (const site of cluster.members) t.notOk(hasKey(site, "deleted-id"));

    const late = await cluster.addMember();
    await late.startBrine();
    await eventually(() => hasKey(late, "telltale-id"), { what: "the entry that was written again" });
    t.notOk(hasKey(late, "deleted-id"));
  });

  await t.test("a master with another key, or a wrong password, is refused by name", async (t) => {
    const alien = await cluster.addMember({ masterKey: await newKeyPair() });
    t.match(await alien.run("brine-master"), { code: 1, stderr: /CLUSTER_KEY_MISMATCH.*another master key/ });
    const unknown = await cluster.addMember({ cluster: { password: "wrong" } });
    t.match(await unknown.run("brine-master"), { code: 1, stderr: /CLUSTER_LOGIN_REFUSED/ });
  });
});

t.test("a member uses TLS, and starts before NATS does", { skip: withoutNats }, async (t) => {
  const cluster = await createCluster(t);
  const [cert, key] = ["tls.crt", "tls.key"].map((name) => cluster.front.path(name));
  const names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"];
  const newKey = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key];
  await runOrThrow("openssl", ["req", "-x509", ...newKey, ...names, "-out", cert]);
  await cluster.startNats(1, `tls {cert_file: "${cert}", key_file: "${key}", ca_file: "${cert}", verify: true}\n`);
  const trusting = await cluster.addMember({ cluster: { tls: { ca_file: cert, cert_file: cert, key_file: key } } });
  const untrusting = await cluster.addMember();

  await cluster.nats[0].program.kill();
  await trusting.startBrine({ wait: false });
  await notReady(trusting, /cluster: cannot join through NATS/);
  await cluster.nats[0].start();
  await trusting.master.ready();
  await untrusting.startBrine({ wait: false });
  t.match(await notReady(untrusting, /cannot join/), /certificate/);
});
