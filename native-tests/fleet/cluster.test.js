import t from "tap";
import { enrol, smallCluster, withoutNats } from "../cluster/helpers.js";
import { report, rowWhen } from "./helpers.js";

t.test("each member's table covers the minions of all", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2);
  const [first, second] = cluster.members;
  await first.startBrine();
  const grains = { saltversion: "3007.1" };
  const release = [];
  const functions = { "long.job": () => new Promise((resolve) => release.push(resolve)) };
  const [stays, leaves] = [await enrol(first, "stays", { grains, functions }), await enrol(first, "leaves")];
  await report(stays, [{ id: "early", result: false }]);
  await second.startBrine();
  const connected = { publish_port: true, request_port: true, address: /^127\./, version: "3007.1" };
  const known = await rowWhen(second, "stays", (row) => row.publish_port && row.highstate && row.version);
  t.match(known, { ...connected, highstate: { failed_states: [{ id: "early" }] } }, "from before the member joined");

  await report(stays, [{ id: "late", changed: true }]);
  t.equal((await rowWhen(second, "stays", (row) => row.status === "ok")).history.runs.length, 2);
  t.equal(await second.metric("brine_returns_failed_total"), 0, "a return is counted where it arrived");
  await leaves.stop();
  const { disconnected_at } = await rowWhen(first, "leaves", (row) => row.disconnected_at);
  t.match(await rowWhen(second, "leaves", (row) => row.disconnected_at), { status: "down", disconnected_at });

  const stateOn = (site, id, jid, state) =>
    rowWhen(site, id, (row) => row.history.jobs.some((job) => job.jid === jid && job.state === state));
  const job = { cmd: "brine_publish", fun: "long.job" };
  const { jid } = await second.publish({ ...job, deadline_ms: 2000 });
  const { jid: waits } = await first.publish({ ...job, tgt: "leaves", deliver_within_ms: 3_600_000 });
  for (const site of [first, second]) {
    await t.resolves(stateOn(site, "leaves", jid, "did-not-run"), "each member knows how a job went");
    await t.resolves(stateOn(site, "leaves", waits, "waiting"));
    await t.resolves(stateOn(site, "stays", jid, "running"));
  }
  release[0](true);
  for (const site of [first, second]) await t.resolves(stateOn(site, "stays", jid, "returned"));

  await first.master.kill();
  t.match(await rowWhen(second, "stays", (row) => row.status === "down"), { highstate: { ok: true } });
});
