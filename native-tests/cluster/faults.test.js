// One job at the worst moment of each fault. The long tests do the same under a stream of jobs.
import { readFileSync } from "node:fs";
import t from "tap";
import { WATCH_THEIR_LINK } from "../../harness/real-minion.js";
import { without } from "../health/helpers.js";
import { eventually, withoutSalt } from "../support/index.js";
import { withoutNats } from "./helpers.js";
import { startRealFleet } from "./real-fleet.js";

const skip = withoutSalt || withoutNats || without("haproxy");

t.test("a cluster behind HAProxy", { skip }, async (t) => {
  const fleet = await startRealFleet(t);
  const { front, members, ids } = fleet;
  const jobs = [];
  const publish = async (site) => jobs[jobs.push(await fleet.publish(site)) - 1];
  const busiestFirst = async () => {
    const counts = new Map(
      await Promise.all(members.map(async (site) => [site, await site.metric("brine_subscribers")])),
    );
    return members.toSorted((a, b) => counts.get(b) - counts.get(a));
  };

  await t.test("state.apply works through the balancer, also after the key is rotated", async (t) => {
    front.write("pillar/top.sls", "base: {'*': [site]}");
    front.write("pillar/site.sls", "greeting: hello");
    front.write("files/motd.jinja", "{{ pillar.greeting }} {{ grains.id }}");
    front.write(
      "files/motd.sls",
      `${front.path("motd-")}{{ grains.id }}:\n  file.managed: [{source: "salt://motd.jinja"}, {template: jinja}]`,
    );
    await fleet.rotateKey();
    const { code, stdout } = await members[2].run("brine", ["*", "state.apply", "motd", "-t", "90"]);
    t.equal(code, 0, "all succeed", { stdout });
    for (const id of ids) t.equal(readFileSync(front.path(`motd-${id}`), "utf8").trim(), `hello ${id}`);
  });

  await t.test("a job reaches the minions of a member that has just been killed", async () => {
    const [victim, other] = await busiestFirst();
    await victim.master.kill();
    const job = await publish(other);
    await victim.startBrine();
    await fleet.allRan(job);
    await fleet.settled();
  });

  await t.test("a job reaches the minions of a member that drains and restarts", async (t) => {
    const [site, other] = await busiestFirst();
    const bus = await other.listen();
    t.match(await site.run("brine-master", ["drain"]), { code: 0 });
    t.equal(await site.metric("brine_subscribers"), 0);
    const job = await publish(other);
    t.has(await site.master.stop(), { code: 0 });
    await site.startBrine();
    await fleet.allRan(job);
    await fleet.settled();
    const signedIn = bus.matching("salt/auth").map(({ data }) => data.id.slice(1));
    t.same(
      signedIn.filter((release) => !WATCH_THEIR_LINK.includes(release)),
      [],
      "minions move with no new sign-in",
    );
  });

  await t.test("jobs go on without the NATS server that led the journal", async () => {
    await fleet.killJournalLeader();
    // Jobs are refused until NATS has another leader.
    await eventually(() => members[0].publish({ tgt: ids[0], await_delivery: true }));
    await fleet.allRan(await publish(members[0]));
  });

  t.same(fleet.notOnce(jobs), [], "each job ran once on each minion");
});
