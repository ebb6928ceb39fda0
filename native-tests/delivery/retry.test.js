// Who may send a job anew, and to whom it goes.
import t from "tap";
import { LONG, startRig } from "./rig.js";

const rig = await startRig(t, {
  sudo_acl: true,
  publisher_acl: { ada: [{ "retry*": ["test.ping"] }], bob: ["test.true", { "dev*": ["cmd.run"] }] },
});
const DENIED = { error: { name: "AuthorizationError" } };
const retry = (jid, user) =>
  rig.ask({ cmd: "brine_publish", retry_of: jid, await_delivery: true, ...LONG, ...(user && { user }) });

t.test("a retry goes once to those that did not run the job, under the caller's rights", async (t) => {
  const grains = { role: "retry" };
  const ran = await rig.minion("retry-ran", { grains });
  const [first, second] = [
    await rig.minion("retry-1", { grains, isAway: true }),
    await rig.minion("retry-2", { grains, isAway: true }),
  ];
  const jid = await rig.publish("G@role:retry and retry*", {
    tgt_type: "compound",
    kwargs: { metadata: "kept" },
    user: "sudo_ada",
  });
  await ran.answer(jid);
  t.match(await retry(jid, "sudo_ada"), { load: { jid: null } }, "not while they may still get it");
  await rig.giveUp(jid);
  t.match(await retry(jid, "sudo_bob"), { error: { name: "AuthorizationError" } });

  await first.connect();
  const replies = await Promise.all([retry(jid, "sudo_ada"), retry(jid, "sudo_ada")]);
  const [{ load }, ...others] = replies.filter((reply) => reply.load.jid);
  t.strictSame([load.minions.sort(), others], [["retry-1", "retry-2"], []]);
  await first.sync();
  t.match(
    first.jobs.find((job) => job.jid === load.jid),
    { fun: "test.ping", user: "sudo_ada", metadata: "kept" },
  );
  t.ok(
    first.jobs.find((job) => job.jid === load.jid).tgt.includes("G@role:retry"),
    "the minion still matches the target",
  );
  await rig.giveUp(load.jid);
  await second.connect();
  t.strictSame(
    (await retry(jid, "sudo_ada")).load.minions,
    ["retry-2"],
    "the next one goes to those that the first missed",
  );
  t.match(await rig.ask({ cmd: "brine_publish", retry_of: "../x" }), { reason: /no job/ });
});

t.test("a user with limited rights cannot retry another's job, whose arguments the returns would show", async (t) => {
  await rig.minion("retry-roots", { isAway: true });
  const jid = await rig.publish("retry-roots", { arg: ["secret"] });
  await rig.giveUp(jid);
  t.match(await retry(jid, "sudo_ada"), DENIED);
  t.strictSame((await retry(jid)).load.minions, ["retry-roots"]);
});

t.test("nor put another job under a jid that is in use", async (t) => {
  const away = await rig.minion("prod", { isAway: true });
  await rig.minion("dev");
  const asBob = (jid, fun) => rig.ask({ cmd: "publish", user: "sudo_bob", jid, tgt: "dev", fun, arg: [], ret: "" });
  const [roots, bobs] = [
    await rig.publish("prod", { fun: "test.true" }),
    await rig.publish("prod", { fun: "test.true", user: "sudo_bob" }),
  ];
  for (const jid of [roots, bobs]) await rig.giveUp(jid);
  t.match(await asBob(roots, "test.true"), DENIED);
  t.match(await asBob(bobs, "cmd.run"), DENIED);
  t.match(await asBob(bobs, "test.true"), { load: { jid: bobs } }, "as the next round of a batch does");
  await away.connect();
  const { load } = await retry(roots);
  await away.sync();
  t.match(
    away.jobs.find(({ jid }) => jid === load.jid),
    { fun: "test.true" },
  );
});

t.test("a job that is known only from a minion's return is not retried", async (t) => {
  const jid = "20260101000000000001";
  const { process } = await rig.minion("author");
  await process.request({ cmd: "_return", jid, fun: "cmd.run", arg: ["id"], tgt: "*", return: "" });
  t.ok(rig.cache.job(jid));
  t.match(await retry(jid), { reason: /no job/ });
});

t.test("a minion that only the master takes for no longer matching is left out of the target", async (t) => {
  const options = { grains: { role: "web" }, isAway: true };
  const [changed] = [await rig.minion("changed", options), await rig.minion("same", options)];
  const jid = await rig.publish("role:web", { tgt_type: "grain" });
  await rig.giveUp(jid);
  await changed.start({ grains: { role: "db" } });
  await changed.connect();
  const { load } = await retry(jid);
  await changed.sync();
  t.strictSame(load.minions, ["same"]);
  t.equal(changed.jobs.find((job) => job.jid === load.jid).tgt[0], "L@same");
});
