import { readFileSync, rmSync, statSync } from "node:fs";
import t from "tap";
import { answeredBy } from "../scenarios/helpers.js";
import { createSite, eventually } from "../support/index.js";
import { killAgainAndAgain } from "./crash-loop.js";
import { answersJobs, filesUnder } from "./helpers.js";

t.test("kills under load lose no acknowledged return or key", (t) => killAgainAndAgain(t, { kills: 4, seed: 1 }));

t.test("a clock that is stepped back an hour loses no job, also across a kill", async (t) => {
  const site = await createSite(t);
  const shim = new URL("stepped-clock.js", import.meta.url).href;
  await site.startBrine({ nodeArgs: ["--import", shim], env: { CLOCK_FLAG: site.path("stepped") } });
  const minion = await site.startSimulated("web1");
  await answersJobs(site, minion);
  const before = await answeredBy(site, [minion]);
  site.write("stepped", "");
  t.ok((await answeredBy(site, [minion])) > before, "jids go on rising");
  await site.restartBrine({ signal: "SIGKILL" });
  t.ok((await answeredBy(site, [minion])) < before, "the new master's clock is behind, and its job runs all the same");
  t.strictSame([minion.errors, minion.signIns], [[], 1]);
});

t.test("damaged key files", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const [sound, spoilt] = await site.startCrowd(2);

  await t.test("a minion's keeps that minion out, and no other", async (t) => {
    site.write("pki/minions/m2", spoilt.publicKey.slice(0, 200));
    await eventually(async () => (await spoilt.session.signIn()).state !== "accepted");
    await answersJobs(site, sound);
    t.match((await site.run("brine-master", ["check"])).stdout, /^warn .*m2/m);
    site.acceptKey("m2", spoilt.publicKey);
    t.has(await spoilt.session.signIn(), { state: "accepted" }, "until the file is put back");
  });

  await t.test("the master's stops the start, and is not replaced", async (t) => {
    await site.master.stop();
    const whole = readFileSync(site.path("pki/master.pem"), "utf8");
    for (const damaged of [whole.slice(0, 900), ""]) {
      rmSync(site.path("pki/master.pem"));
      site.write("pki/master.pem", damaged);
      t.match(await site.run("brine-master"), { code: 1, stderr: /MASTER_KEY_UNREADABLE.*master\.pem/ });
      t.equal(readFileSync(site.path("pki/master.pem"), "utf8"), damaged);
    }
  });
});

t.test("only the master's user can open its secrets, its sockets and what minions sent", async (t) => {
  const site = await createSite(t, { file_recv: true });
  site.write("pillar/top.sls", "base: {'*': [data]}");
  site.write("pillar/data.sls", "password: secret");
  await site.startBrine({ wrapper: ["sh", "-c", 'umask 0 && exec "$@"', "sh"] });
  const minion = await site.startSimulated("web1");
  await answersJobs(site, minion);
  await minion.ask({ cmd: "_mine", data: { "test.ping": true } });
  await minion.ask({ cmd: "_file_recv", path: ["etc", "shadow"], loc: 0, data: "secret" });

  const sockets = ["master_event_pub.ipc", "master_event_pull.ipc", "brine_control.ipc", "brine_request.ipc"];
  const harmless = /\/jid$|\.brine-reserve/;
  const paths = [
    site.path("pki/master.pem"),
    ...sockets.map((name) => site.path("run", name)),
    ...filesUnder(site.cacheDir).filter((path) => !harmless.test(path)),
  ];
  for (const part of ["shared-key", "sessions/web1", "_key", "return.p", "etc/shadow"]) t.match(paths.join(), part);
  t.strictSame(
    paths.filter((path) => statSync(path).mode & 0o077),
    [],
  );
});
