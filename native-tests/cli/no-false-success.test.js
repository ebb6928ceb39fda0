// A target that gives no answer, and a job that the master refuses or loses, never end in exit 0.

import { existsSync } from "node:fs";
import t from "tap";
import { BrineClient } from "../../dist/index.js";
import { breakPort, startBreakable } from "../scenarios/helpers.js";
import { createSite, eventually, NEWEST, withoutSalt } from "../support/index.js";

const never = () => new Promise(() => {});
const HIDDEN = "web\u200b1";

const site = await createSite(t, { timeout: 60, gather_job_timeout: 0.1 });
await site.startBrine();
const functions = { "sys.list_functions": () => ["test.ping"], "saltutil.running": () => [] };
const [web] = await Promise.all([
  site.startSimulated("web1", { functions: { ...functions, "work.do": () => true } }),
  site.startSimulated(HIDDEN, { functions }),
  site.startSimulated("hung", { functions: { "work.do": never, "saltutil.find_job": () => new Map() } }),
]);
const brine = (...args) => site.run("brine", args);

t.test("ids are shown escaped to people, and exactly to programs", async (t) => {
  const escaped = /web<U\+200B>1/;
  for (const args of [[], ["--out=txt"], ["--static"], ["-b", "1"], ["--preview-target"]]) {
    const { stdout } = await brine("web*", "test.ping", ...args);
    t.ok(escaped.test(stdout) && !stdout.includes(HIDDEN), `brine ${args.join(" ")}`, { stdout });
  }
  const { stdout } = await brine(HIDDEN, "test.ping", "--show-jid", "--out=json");
  t.match(stdout, `"${HIDDEN}": true`);
  const [jid] = stdout.match(/\d{20}/);
  for (const args of [["manage.up"], ["manage.present"], ["manage.why"], ["jobs.list_job", jid]]) {
    const { stdout } = await site.run("brine-run", args);
    t.ok(escaped.test(stdout) && !stdout.includes(HIDDEN), `brine-run ${args[0]}`, { stdout });
  }
});

t.test("an id without a key fails the command in every mode, though the others answer", async (t) => {
  for (const mode of [
    ["--static"],
    ["-b", "1"],
    ["--subset=1"],
    ["--async"],
    ["--async", "-b", "1"],
    ["--progress"],
    ["--out=quiet"],
  ]) {
    t.match(await brine("-L", "web1,typo", "test.ping", ...mode), { code: 1, stderr: /typo/ }, mode.join(" "));
  }
  t.match(await brine("-L", "web1,typo", "-d", "test.ping"), { code: 1, stderr: /typo/ });
  t.match(await site.run("brine-run", ["manage.status", "tgt=[web1,typo]"]), { code: 1, stderr: /typo/ });
  t.match(await brine("nobody", "test.ping", "--async"), { code: 2 });
  t.match(
    await brine("web1", "test.retcode", "3", "--static"),
    { code: 0 },
    "for those that answer, Salt's codes stay",
  );
});

t.test("a minion that answers the ping and not the job fails a batch, and ends one with --failhard", async (t) => {
  const batch = (...args) => brine("-L", "hung,web1", "work.do", "-t", "2", "-b", "1", ...args);
  const [carriedOn, halted] = await Promise.all([batch(), batch("--failhard")]);
  t.match(carriedOn, { code: 1, stderr: /hung: / });
  t.match(halted, { code: 1, stderr: /failhard: no answer from hung\n.*not sent the job: 1/ });
  t.equal(web.jobs.filter(({ fun }) => fun === "work.do").length, 1);
});

t.test("runners fail where answers are missing, unless that is what they were asked", async (t) => {
  const { jid } = await site.publish({ tgt: "hung", fun: "work.do" });
  for (const runner of ["jobs.lookup_jid", "jobs.list_job"]) {
    t.match(await site.run("brine-run", [runner, jid]), { code: 1, stderr: /no return so far from hung/ });
    t.match(await site.run("brine-run", [runner, "123"]), { code: 1, stderr: /holds no job 123/ });
  }
  await site.createSimulated("down");
  await eventually(async () => (await site.metric("brine_minions_accepted")) === 4);
  t.match(await site.run("brine-run", ["jobs.active", "-t", "0.1"]), { code: 1, stderr: /down: not seen/ });
  t.match(await brine("down", "test.ping", "--progress", "-t", "0.1"), { code: 1 });
  t.match(await site.run("brine-run", ["manage.down", "tgt=down", "timeout=0.1"]), { code: 0, stdout: "- down\n" });
  t.match(await site.run("brine-run", ["manage.down", "web1"]), {
    code: 64,
    stderr: /must be True or False.*tgt=web1/,
  });
  t.ok(existsSync(site.path("pki/minions/down")), "an id in the place of removekeys deletes no key");
});

t.test("the master's reason for refusing a target reaches the caller", async (t) => {
  const [unsupported, long] = ["(?>m).*", "a".repeat(20_000)];
  const { reason: error } = await site
    .publish({ tgt: unsupported, tgt_type: "pcre" })
    .catch(({ message }) => JSON.parse(message.replace(/^[^{]*/, "")));
  t.match(error, /\(\?>m\)/);
  for (const mode of [[], ["--async"], ["--static"], ["--subset=1"], ["--preview-target"]]) {
    t.match(
      await brine("-E", unsupported, "test.ping", ...mode),
      { code: 1, stdout: /^$/, stderr: error },
      mode.join(" "),
    );
  }
  t.match(await brine("-E", long, "test.ping", "--async"), { code: 1, stderr: /refused the job: .*long/ });
  t.match(await site.run("brine-run", ["manage.up", unsupported, "pcre"]), { code: 1, stderr: error });
  const client = new BrineClient({ configDir: site.configDir });
  await t.rejects(client.publish({ target: unsupported, targetType: "pcre", fun: "test.ping" }), {
    code: "JOB_REFUSED",
    message: error,
  });
  await t.test("stock salt", { skip: withoutSalt }, async (t) => {
    t.match(await site.runStock(NEWEST, "salt", ["-E", unsupported, "test.ping"]), { code: 2 });
  });
});

t.test("--async fails for a job that never leaves, and a full queue is a refusal", async (t) => {
  const site = await createSite(t, { brine: { publish: { expire_seconds: 1, queue_length: 1 } } });
  await site.createSimulated("web1");
  await startBreakable(site);
  await breakPort(site);
  t.match(await site.run("brine", ["web1", "test.ping", "--async"]), {
    code: 1,
    stdout: /^$/,
    stderr: /never left the master \(waited 1 s/,
  });

  await t.rejects(Promise.all([site.publish(), site.publish()]), /never left the master.*queue_length/);
});
