import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { Handover } from "../../dist/cluster/replication/handover.js";
import { Metrics } from "../../dist/observability/metrics.js";
import { eventually, NEWEST, withoutSalt } from "../support/index.js";
import { clusterStatus, smallCluster, startAll, withoutNats } from "./helpers.js";

/** Notes each event that it is rendered for, and stays on `count/stuck`. */
const reaction = (ledger) => `#!py
import time

def run():
    with open(${JSON.stringify(ledger)}, "a") as ledger:
        print(tag, file=ledger)
    if tag == "count/stuck":
        time.sleep(600)
    return {}
`;

t.test("an event that has grown old while nobody took it gets no reaction, and is named", async (t) => {
  const [reacted, logged] = [[], []];
  const handover = new Handover({
    ...{ name: "m1", boot: "boot", leadership: { held: true }, members: () => new Set(), metrics: new Metrics() },
    log: { error: ({ tags }) => logged.push(...tags) },
    services: () => ({ exist: () => true, isStopping: () => false, add: ({ tag }) => reacted.push(tag) }),
  });
  handover.add({ seq: 1, events: [{ tag: "old" }], bytes: 1, staleAt: Date.now() - 1 });
  handover.add({ seq: 2, events: [{ tag: "new" }], bytes: 1, staleAt: Date.now() + 3_600_000 });
  handover.receive(handover.report(false), "boot");
  t.strictSame([reacted, logged], [["new"], ["old"]]);
});

t.test("the reactor changes members", { skip: withoutNats || withoutSalt }, async (t) => {
  const cluster = await smallCluster(t, 0);
  const ledger = cluster.front.path("ledger");
  const options = { reactor: [{ "count/*": [cluster.front.write("count.sls", reaction(ledger))] }], worker_threads: 1 };
  const members = [await cluster.addMember(options), await cluster.addMember(options)];
  await startAll(cluster, { salt: NEWEST });
  const leader = await eventually(async () => (await clusterStatus(members[0])).members.find(({ duty }) => duty));
  const [old, next] = members[0].name === leader.name ? members : members.toReversed();
  const reacted = () => (existsSync(ledger) ? readFileSync(ledger, "utf8").trim().split("\n") : []);
  const fired = [];

  /** Fires events on `sites` in turn, from before `change` until some are reacted to after it. */
  async function across(sites, change) {
    let isOver = false;
    const firing = (async () => {
      for (; !isOver; await sleep(30)) {
        fired.push(`count/${fired.length}`);
        await sites[fired.length % sites.length].fireEvent(fired.at(-1), {});
      }
    })();
    const nextReaction = () => {
      const tag = `count/${fired.length}`;
      return eventually(() => reacted().includes(tag), { what: `the reaction to ${tag}` });
    };
    try {
      await nextReaction();
      await change();
      await nextReaction();
    } finally {
      isOver = true;
      await firing;
    }
    await eventually(() => reacted().includes(fired.at(-1)));
  }

  await t.test("on a drain, each event gets one reaction", async (t) => {
    await across(members, async () => t.match(await old.run("brine-master", ["drain"]), { code: 0 }));
    await eventually(() => reacted().length >= fired.length);
    t.same(reacted().sort(), fired.toSorted());
    t.equal(await next.metric("brine_cluster_events_in_doubt_total"), 0);
    t.has(await old.run("brine-master", ["resume"]), { code: 0 });
  });

  await t.test("so it does on a stop", async (t) => {
    await across([old], async () => t.has(await next.master.stop(), { code: 0 }));
    await next.startBrine({ salt: NEWEST });
    await cluster.settled();
    await eventually(() => reacted().length >= fired.length);
    t.same(reacted().sort(), fired.toSorted());
    t.equal(await old.metric("brine_cluster_events_in_doubt_total"), 0);
  });

  await t.test("after a kill none gets two, and those without are counted and logged by tag", async (t) => {
    let firedByTheKill;
    await across([next], async () => {
      await next.fireEvent("count/stuck", {});
      await eventually(() => reacted().includes("count/stuck"));
      await old.master.kill();
      firedByTheKill = fired.length;
    });
    const inDoubt = next.master.log.flatMap(({ tags, member }) => (member === old.name && tags) || []);
    t.equal(new Set(reacted()).size, reacted().length);
    t.ok(inDoubt.includes("count/stuck"));
    t.equal(await next.metric("brine_cluster_events_in_doubt_total"), inDoubt.length);
    const without = fired.filter((tag) => !reacted().includes(tag));
    t.same(
      without.filter((tag) => !inDoubt.includes(tag)),
      [],
    );
    t.same(
      fired.slice(firedByTheKill).filter((tag) => without.includes(tag)),
      [],
      "those after the kill all get one",
    );
  });
});

t.test(
  "no event reacts again after NATS has lost the word that it was taken",
  { skip: withoutNats || withoutSalt },
  async (t) => {
    const cluster = await smallCluster(t, 0);
    const ledger = cluster.front.write("ledger", "");
    const reactor = [{ "count/*": [cluster.front.write("count.sls", reaction(ledger))] }];
    // The first leader has no reactor, so the event is not yet taken when the backup is made.
    const [idle, site] = [await cluster.addMember(), await cluster.addMember({ reactor, worker_threads: 1 })];
    await idle.startBrine();
    await eventually(async () => (await clusterStatus(idle)).members[0].duty);
    await startAll(cluster, { salt: NEWEST }, [site]);
    const [[server], backup] = [cluster.nats, cluster.front.path("backup")];
    const reacted = () => readFileSync(ledger, "utf8").trim().split("\n");
    const bus = await idle.listen();
    await site.fireEvent("count/once", {});
    await bus.waitFor("count/once");
    await server.program.stop();
    await idle.master.kill();
    cpSync(server.storeDir, backup, { recursive: true });
    await server.start();
    await eventually(() => reacted().includes("count/once"));

    await server.program.stop();
    rmSync(server.storeDir, { recursive: true });
    cpSync(backup, server.storeDir, { recursive: true });
    await server.start();
    await site.master.waitForLog(/joining the cluster anew/);
    await cluster.settled({ members: [site] });
    await site.fireEvent("count/later", {});
    await eventually(() => reacted().includes("count/later"));
    t.strictSame(reacted(), ["count/once", "count/later"]);
  },
);
