import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { checks, pinged } from "../health/helpers.js";
import { brineProgram, configText, createSite, eventually } from "../support/index.js";
import { answeredBy, complaints, status } from "./helpers.js";

t.jobs = 2;

const FILLER = "x".repeat(100_000);

async function startFreezable(site, id) {
  const options = { id, master: "127.0.0.1", master_port: site.ports.request };
  site.write(`${id}/minion`, configText(options));
  const [node, script] = brineProgram("brine-minion");
  const minion = site.spawn(node, [script, "-c", site.path(id)], { name: id });
  await minion.waitForOutput(/is ready/);
  return minion;
}

t.test("a frozen minion delays no other, and is named, counted and dropped", async (t) => {
  const site = await createSite(t, { auto_accept: true, pub_hwm: 20 });
  const master = await site.startBrine();
  const others = await site.startCrowd(4);
  const frozen = await startFreezable(site, "frozen");
  await eventually(async () => (await site.metric("brine_subscribers")) === 5);
  frozen.freeze();

  const large = { tgt: "m*", fun: "grains.get", arg: ["id", FILLER] };
  const dropping = () => master.log.find(({ msg }) => /disconnected.*pub_hwm/.test(msg));
  const named = await eventually(async () => (await answeredBy(site, others, large)) && dropping(), { intervalMs: 10 });
  const peers = [{ address: "127.0.0.1", ids: ["frozen"] }];
  t.match(named, { level: "warn", count: 1, peers });
  t.ok((await site.metric("brine_publish_drops_total")) > 0);
  t.equal(await site.metric("brine_subscriber_closes_total", { reason: "pub-hwm" }), 1);

  const newcomer = await site.startSimulated("newcomer");
  await eventually(async () => (await site.metric("brine_subscribers")) === 5);
  await answeredBy(site, [...others, newcomer]);
  t.equal(await site.metric("brine_watchdog_restarts_total"), 0);
  t.equal((await site.health("/readyz")).status, 200);

  frozen.thaw();
  await eventually(async () => (await site.metric("brine_subscribers")) === 6);
  t.same(await pinged(site, "frozen"), ["frozen"], "it comes back by itself");
});

t.test("an event listener that never reads is closed and logged, and the others lose nothing", async (t) => {
  const saltsOldTuning = { ipc_write_buffer: "dynamic", salt_event_pub_hwm: 20_000, event_publisher_pub_hwm: 10_000 };
  const site = await createSite(t, { ...saltsOldTuning, brine: { limits: { event_backlog_bytes: 64 * 2 ** 20 } } });
  const master = await site.startBrine();
  const minions = await site.startCrowd(1);
  const deaf = connect(join(site.sockDir, "master_event_pub.ipc"));
  await once(deaf, "connect");
  const heard = [];
  await site.listen({ onEvent: ({ tag }) => tag.startsWith("flood/") && heard.push(tag) });
  await eventually(async () => (await site.metric("brine_event_listeners")) === 2);

  const tags = Array.from({ length: 1000 }, (_, n) => `flood/${n}`);
  for (const [n, tag] of tags.entries()) {
    await site.fireEvent(tag, { FILLER });
    if (n % 250 === 249) t.same(await pinged(site), [minions[0].id], `a ping after ${n + 1} events`);
  }
  await eventually(() => heard.length >= tags.length);
  t.same(heard.toSorted(), tags.toSorted());
  t.match(complaints(master).join("\n"), /^closed an event listener that stopped reading .*event_backlog_bytes\)$/);
  t.equal(await site.metric("brine_event_listener_closes_total", { reason: "slow-consumer" }), 1);
  await once(deaf.resume(), "close");
});

t.test("a master that is frozen whole answers no probe, and blames nobody when it goes on", async (t) => {
  const brine = { publish: { stall_seconds: 1.5, beacon_seconds: 0.2 } };
  const site = await createSite(t, { brine });
  const master = await site.startBrine();
  const minions = await site.startCrowd(2);
  master.freeze();
  await t.rejects(site.health("/livez", { timeoutMs: 1000 }));
  await sleep(2 * brine.publish.stall_seconds * 1000);
  master.thaw();
  await answeredBy(site, minions);
  t.match(await status(site), { ready: true, publish: { restarts: 0 } });
  t.match(await checks(site), { publish_recovery: { ok: true } });
  t.same(complaints(master), []);
});
