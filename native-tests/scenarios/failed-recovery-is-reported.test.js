import { rmSync } from "node:fs";
import t from "tap";
import { checks } from "../health/helpers.js";
import { createSite, eventually } from "../support/index.js";
import { answeredBy, breakPort, startBreakable } from "./helpers.js";

t.test("while no publish daemon will start, liveness fails and each job is reported; then all heals", async (t) => {
  const site = await createSite(t, { timeout: 60, brine: { publish: { recovery_seconds: 2, expire_seconds: 2 } } });
  const master = await startBreakable(site);
  const minions = await site.startCrowd(1);
  const bus = await site.listen();
  await breakPort(site);
  await eventually(async () => (await site.health("/readyz")).status === 503);

  t.match(await site.run("brine", ["m1", "test.echo", "lost"]), { code: 1, stderr: /undelivered/ }, "to the caller");
  const { jid, reason } = (await bus.waitFor(/^salt\/job\/\d+\/undelivered$/)).data;
  t.equal(reason, "expired", "as an event");
  t.match(await master.waitForLog(/not delivered/), { level: "error", publication: jid, reason }, "in the log");
  t.equal(await site.metric("brine_publications_total", { outcome: "expired" }), 1);

  await eventually(async () => (await site.health("/livez")).status === 503);
  t.match((await checks(site, "/livez")).publish_recovery, { ok: false, detail: /not recovered after \d+ s/ });
  t.match(await master.waitForLog(({ fault }) => fault === "not-started"), { stderr: "told not to start" });

  rmSync(site.path("broken"));
  await master.waitForLog(/has recovered/);
  t.equal((await site.health("/livez")).status, 200);
  await eventually(async () => (await site.metric("brine_subscribers")) === 1);
  await answeredBy(site, minions);
  t.same(
    minions[0].jobs.map(({ fun }) => fun),
    ["test.ping"],
    "the expired job is never sent",
  );
});
