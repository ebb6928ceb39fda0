import { readdirSync, statSync } from "node:fs";
import t from "tap";
import { createSite, eventually, sharedKeyPair } from "../support/index.js";
import { listenOn, NOBODY, pinged, without, withoutOtherUser } from "./helpers.js";

t.jobs = 2;

t.test("status, wait, drain and resume follow a master through its life", async (t) => {
  const site = await createSite(t);
  const command = (...args) => site.run("brine-master", args);
  t.match(await command("status"), { code: 1, stderr: "no Brine master is running" });
  t.match(await command("wait", "-t", "0.2"), { code: 1, stderr: /not ready after 0.2 s: no Brine master/ });

  const waiting = command("wait");
  const master = await site.startBrine({ wait: false });
  t.match(await waiting, { code: 0 });
  t.equal((await site.health("/readyz")).status, 200);
  t.equal(statSync(site.path("run/brine_control.ipc")).mode & 0o777, 0o600);
  if (!withoutOtherUser()) {
    const otherUser = await site.run("brine-master", ["drain"], { uid: NOBODY, gid: NOBODY });
    t.match(otherUser, { code: 1, stderr: "CONTROL_DENIED" });
  }

  await site.startSimulated("web1");
  const { json } = await command("status", "--json");
  t.match(json, { phase: "ready", ready: true, live: true, pid: master.pid, minions: { accepted: 1, connected: 1 } });
  t.match(await command("status"), {
    code: 0,
    stdout: /^phase: ready\n[\s\S]*\n {2}accepted: 1\n[\s\S]*\[\+\] request_port/,
  });
  t.match(await command("check"), { code: 0, stdout: `held by this config's master (pid ${master.pid})` });

  t.match(await command("drain"), { code: 0, stdout: "phase: draining" });
  t.match([await site.health("/readyz"), await site.health("/livez")], [{ status: 503 }, { status: 200 }]);
  t.equal((await site.health("/readyz?unready=404")).status, 404);
  t.match(await command("status"), { code: 1, stdout: "[-] phase: draining" });
  t.match(await command("wait", "-t", "0.2"), { code: 1, stderr: "phase: draining" });
  t.match(await command("resume"), { code: 0, stdout: "phase: ready" });
  await eventually(async () => (await site.health("/readyz?unready=404")).status === 200);
  t.same(await pinged(site), ["web1"]);

  master.freeze();
  t.match(await command("wait", "-t", "0.2"), { code: 1, stderr: "did not answer in time" });
});

t.test("check passes a new site and creates nothing", async (t) => {
  const site = await createSite(t);
  t.match(await site.run("brine-master", ["check"]), { code: 0, stdout: /^ok +keys +.*will be made/m });
  t.same(readdirSync(site.dir), ["etc"]);
});

t.test("check reports every fault in one run", { skip: without("prlimit") }, async (t) => {
  const site = await createSite(t, { ext_pillar: [{ cmd_yaml: "true" }] });
  await listenOn(site, site.ports.publish);
  const { publicKey } = await sharedKeyPair();
  for (let n = 0; n < 200; n++) site.acceptKey(`m${n}`, publicKey);
  site.acceptKey("broken", "not a key");
  site.write("pki/master.pem", "not a key");
  const check = await site.startBrine({ args: ["check"], wrapper: ["prlimit", "--nofile=256"], wait: false });
  await check.closed;
  t.equal(check.exit.code, 1);
  t.match(check.stdout, /^FAIL +salt +ext_pillar .* needs Salt/m);
  t.match(check.stdout, /^FAIL +keys +.*master\.pem/m);
  t.match(check.stdout, /^warn +minion keys +.*broken/m);
  t.match(check.stdout, new RegExp(`^FAIL +publish_port +.*another program \\(pid ${process.pid},`, "m"));
  t.match(check.stdout, /^ok +ret_port/m);
  t.match(check.stdout, /^FAIL +descriptors +the limit of 256 .* 201 keys/m);

  site.write("etc/master.d/broken.conf", "timeout: 5\n#external_auth:\n  pam:\n");
  t.match(await site.run("brine-master", ["check"]), { code: 1, stdout: /^FAIL +config +.*broken\.conf:\d+/m });
});
