import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { BrineClient } from "../../dist/index.js";
import { prepareMinion } from "../../harness/real-minion.js";
import { createSite, eventually, saltProgram, withoutSalt } from "../support/index.js";

/** With no salt-minion beside it, the syndic of 3008.6 is slow to start, also between stock masters. */
const RELEASE = "3007";

t.test("a real salt-syndic relays jobs between two Brine masters", { skip: withoutSalt }, async (t) => {
  const upper = await createSite(t, {
    order_masters: true,
    syndic_wait: 0.2,
    gather_job_timeout: 60,
    brine: { syndics: ["relay"] },
  });
  const lower = await createSite(t, {
    syndic_master: "127.0.0.1",
    syndic_master_port: upper.ports.request,
    syndic_event_forward_timeout: 0.1,
    publisher_acl_blacklist: { modules: ["test.echo"] },
  });
  // A syndic reads the master's and the minion's file of one folder.
  const config = { root_dir: lower.dir, grains_cache: false, publish_port: upper.ports.publish };
  const relay = await prepareMinion(lower, "relay", { accept: false, config });
  upper.acceptKey("relay", relay.publicKey);
  lower.write("etc/minion", readFileSync(join(relay.dir, "minion")));
  await Promise.all([upper.startBrine(), lower.startBrine({ salt: RELEASE })]);
  const gate = [];
  const leaf = await lower.startSimulated("leaf", {
    functions: { "gate.wait": () => new Promise((open) => gate.push(open)) },
  });
  const outsider = await upper.startSimulated("outsider");
  const bus = await upper.listen();
  const syndic = lower.spawn(saltProgram(RELEASE, "salt-syndic"), ["-c", lower.configDir, "-l", "info"]);
  await eventually(async () => (await upper.metric("brine_subscribers")) === 2, { timeoutMs: 180_000 });

  // The syndic subscribes a moment before it relays.
  const relayed = await eventually(async () => {
    await upper.publish({ tgt: "leaf" });
    return bus.waitFor(/^salt\/job\/\d+\/ret\/leaf$/, { timeoutMs: 3000 });
  });
  t.match(relayed.data, { id: "leaf", fun: "test.ping", return: true });

  const forged = { jid: relayed.data.jid, fun: "test.ping", return: { forged: { return: true } } };
  t.equal(
    await outsider.ask({ cmd: "_syndic_return", load: [forged] }),
    false,
    "a minion that is no syndic is refused",
  );
  t.strictSame(bus.matching(/\/ret\/forged$/), []);

  const brine = (...args) => upper.run("brine", ["-t", "1", "--out=txt", ...args]);
  for (const target of [["le*"], ["-L", "leaf"]]) {
    const before = leaf.jobs.length;
    const slow = brine(...target, "gate.wait");
    await eventually(() => leaf.jobs.slice(before).some(({ fun }) => fun === "saltutil.find_job") && gate.length > 0);
    gate.shift()("late");
    t.match(
      await slow,
      { code: 0, stdout: "leaf: late\n" },
      `a job that outlasts the timeout, for ${target.join(" ")}`,
    );
  }
  t.match(
    await brine("out*", "test.ping"),
    { code: 0, stderr: /^$/ },
    "a syndic below which nothing matches is no fault",
  );
  t.match(await brine("nobody*", "test.ping"), { code: 2, stderr: /No return received/ });
  t.match(await brine("-E", "outsider|leaf", "test.echo", "hi"), {
    code: 1,
    stdout: "outsider: hi\n",
    stderr: /relay: the master below this syndic refused the job: Authorization/,
  });
  t.match(await brine("-b", "1", "le*", "test.ping"), { code: 0, stdout: /leaf: True/ });

  await syndic.kill();
  upper.configure({ gather_job_timeout: 0.2 });
  const isDown = /relay: this syndic did not pass the job on/;
  t.match(await brine("le*", "test.ping"), { code: 1, stderr: isDown });
  t.match(await brine("-L", "leaf", "test.ping"), { code: 1, stderr: isDown });
  t.match(
    await brine("-t", "60", "outsider", "test.ping"),
    { code: 0 },
    "a minion that is named and answers needs no syndic",
  );
  t.match(await upper.run("brine-run", ["manage.down", "tgt=le*"]), { code: 1, stderr: isDown });
  const job = await new BrineClient({ configDir: upper.configDir }).publish({ target: "le*", fun: "test.ping" });
  for await (const { id } of job) t.fail(`${id} answered`);
  t.match(job, { silent: ["relay"], failedSyndics: [{ id: "relay" }] });
});

t.test(
  "a syndic below which nothing matches is told from one that is down, also if its master says nothing",
  async (t) => {
    const site = await createSite(t, {
      order_masters: true,
      syndic_wait: 0.1,
      syndic_mode: "cluster",
      gather_job_timeout: 60,
      brine: { syndics: ["relay"] },
    });
    await site.startBrine();
    await site.startSimulated("web1");
    const relay = await site.startSimulated("relay", { subscribe: false });
    // As a stock master before 3008 and its syndic would: only a job that matches a minion below draws an event.
    const tell = (jid) =>
      relay.ask({ cmd: "_minion_event", pretag: "syndic/relay", events: [{ tag: jid, data: { minions: ["leaf"] } }] });
    const bus = await site.listen();
    const result = site.run("brine", ["web*", "test.ping", "-t", "60"]);
    const { jid } = (await bus.waitFor(({ tag, data }) => tag.endsWith("/new") && data.tgt === "*")).data;
    t.same(
      (await bus.waitFor(jid)).data.minions.sort(),
      ["relay", "web1"],
      "a syndic of this host in cluster mode gets its event",
    );
    await tell(jid);
    t.match(await result, { code: 0, stdout: "web1:\n    True\n" });
  },
);
