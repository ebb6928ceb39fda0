import { randomBytes } from "node:crypto";
import { cpSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { jetstreamManager } from "@nats-io/jetstream";
import t from "tap";
import { eventually } from "../support/index.js";
import { keylessClient, notReady, sendReturn, smallCluster, startAll, storedReturn, withoutNats } from "./helpers.js";

const filesOf = (site) => readdirSync(site.path("cache/brine/outbox"));
const noise = (bytes) => randomBytes(bytes / 2).toString("hex");

t.test("the outbox", { skip: withoutNats }, async (t) => {
  const brine = { syndics: ["web1"], cluster: { balancer_seconds: 0, outbox_bytes: 2 * 1024 * 1024 } };
  const cluster = await smallCluster(
    t,
    2,
    { brine, order_masters: true, member: { cuttable: true } },
    "max_payload: 128KB\n",
  );
  const [first, second] = cluster.members;
  const [web1, web2] = [await first.createSimulated("web1"), await first.createSimulated("web2")];
  await first.startBrine();
  await startAll(cluster, undefined, [second]);
  for (const minion of [web1, web2]) await minion.signInUntilAccepted();
  const [nats] = cluster.nats;
  const bus = await second.listen();
  const shared = (jid, id = "web1") => eventually(() => storedReturn(second, jid, id), { what: `${jid} to be shared` });

  await t.test("a return that is larger than NATS's max_payload is shared, and so is the next", async (t) => {
    const large = noise(700_000);
    await sendReturn(web1, "large", large);
    await sendReturn(web1, "small");
    t.ok((await shared("large")) === large);
    t.ok(await shared("small"));
  });

  await t.test("with NATS down, a return is acknowledged, outlives a SIGKILL, and is shared once", async (t) => {
    await nats.program.kill();
    await sendReturn(web1, "early");
    t.not(filesOf(first).length, 0, "what is acknowledged before the member knows of the fault is on disk");
    await first.master.waitForLog(/out of step/);
    // Longer than a member that is cut off alone keeps its minions.
    await sleep(4000);
    t.notMatch(first.master.output, "closing the minions' connections", "no other member could take the minions");
    await sendReturn(web1, "late");
    await web1.ask({ cmd: "_syndic_return", load: [{ jid: "relayed", return: { below: { return: "from below" } } }] });
    await web1.ask({ cmd: "_minion_event", tag: "deploy/done", data: {} });
    await first.master.kill();
    cpSync(first.path("cache/brine/outbox"), first.path("copy"), { recursive: true });
    await first.startBrine({ wait: false });
    await notReady(first, /cannot join/);
    await nats.start();
    await cluster.settled();
    t.same([await shared("early"), await shared("late")], [true, true]);
    t.equal(await shared("relayed", "below"), "from below");
    t.same(filesOf(first), []);

    // As after a kill between NATS's answer and the removal of the files. One of them is damaged as well.
    await first.master.stop();
    cpSync(first.path("copy"), first.path("cache/brine/outbox"), { recursive: true });
    first.write("cache/brine/outbox/0000000000000000", "\x01half a file");
    await first.startBrine();
    t.equal(await first.metric("brine_cluster_drops_total"), 1);
    await sendReturn(web1, "after");
    await bus.waitFor("salt/job/after/ret/web1");
    const tags = bus.matching(/^deploy|(early|late)\/ret/).map(({ tag }) => tag);
    t.same(tags, ["salt/job/early/ret/web1", "salt/job/late/ret/web1", "deploy/done"]);
    await cluster.settled();
  });

  await t.test("a member that is cut off", async (t) => {
    await sendReturn(web2, "before");
    first.cutOff(true);
    await web1.ask({ cmd: "_mine", data: { version: "older" } });
    await first.master.waitForLog(/closing the minions' connections/);
    const moved = await second.startSimulated("web1", { accept: false, subscribe: false });
    await moved.ask({ cmd: "_mine", data: { version: "newer" } });
    await second.run("brine-key", ["-y", "-d", "web2"]);
    await sendReturn(web2, "removed");
    await web2.ask({ cmd: "_minion_event", tag: "removed/event", data: {} });

    renameSync(first.path("cache/brine/outbox"), first.path("aside"));
    writeFileSync(first.path("cache/brine/outbox"), "");
    await t.rejects(sendReturn(web1, "no-disk", true, 500), "acknowledges nothing that its disk did not take");
    await eventually(async () => /outbox cannot be written/.test((await first.health("/readyz?verbose")).body));
    rmSync(first.path("cache/brine/outbox"));
    renameSync(first.path("aside"), first.path("cache/brine/outbox"));

    for (const jid of ["fill1", "fill2"]) await sendReturn(web1, jid, noise(1_100_000));
    t.match((await first.health("/readyz?verbose")).body, /reached brine.cluster.outbox_bytes/);
    await t.rejects(sendReturn(web1, "over", true, 500), "acknowledges nothing past the bound");
    first.cutOff(false);
    await cluster.settled();
    t.equal((await shared("fill2")).length, 1_100_000);
    t.equal(storedReturn(second, "removed", "web2"), undefined, "passes on nothing of a minion that was removed");
    t.same(bus.matching(/removed/), []);
    const mineOn = async (minion) => (await minion.ask({ cmd: "_mine_get", tgt: "web1", fun: "version" })).web1;
    await sendReturn(web1, "last");
    await shared("last");
    await eventually(async () => (await mineOn(moved)) === "newer");
    t.equal(await mineOn(web1), "newer", "does not undo what a minion has sent to another member since");
  });

  await t.test("a write that NATS goes on refusing is logged, fails readiness, and loses nothing", async (t) => {
    const { streams } = await jetstreamManager(await keylessClient(cluster));
    await streams.update("brine-feed", { max_msg_size: 20_000 });
    await sendReturn(web1, "refused", noise(50_000));
    await first.master.waitForLog(({ msg, reason }) => /could not share/.test(msg) && /size/.test(reason));
    await notReady(first, /NATS does not take this member's returns and events .*size/);
    await streams.update("brine-feed", { max_msg_size: -1 });
    t.equal((await shared("refused")).length, 50_000);
    await first.master.ready();
  });
});
