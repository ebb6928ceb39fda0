// What a caller does about minions that are away: whom it waits for, what it says of them, and how it tries again.
import t from "tap";
import { BrineClient } from "../../dist/index.js";
import { answeredBy } from "../scenarios/helpers.js";
import { createSite, eventually, PROJECT_DIR, run, startProxy } from "../support/index.js";

const site = await createSite(t, {
  timeout: 100,
  gather_job_timeout: 0.5,
  sudo_acl: true,
  publisher_acl: { ada: ["test.echo"] },
  brine: { publish: { hold_seconds: 1, absent_seconds: 3600 } },
});
await site.startBrine();
const link = await startProxy(site, site.ports.publish);
const never = () => new Promise(() => {});
const options = { reconnectMs: 50, functions: { "work.hang": never, "saltutil.find_job": () => new Map() } };
const near = await site.startSimulated("near", options);
/** Runs once, before `far` answers its next ping. */
let onPing;
async function ping() {
  const action = onPing;
  onPing = undefined;
  await action?.();
  return true;
}
const functions = { ...options.functions, "test.ping": ping };
const far = await site.startSimulated("far", { ...options, functions, publishPort: link.port });

const subscribed = (count) => eventually(async () => (await site.metric("brine_subscribers")) === count);
const cut = () => link.disconnect() ?? subscribed(1);
const restore = () => link.restore().then(() => subscribed(2));
const brine = (...args) => site.run("brine", args);
const runner = async (...args) => (await site.run("brine-run", [...args, "--out=json"])).json;
const jidIn = ({ stdout }) => stdout.match(/\d{20}/)[0];
const client = new BrineClient({ configDir: site.configDir });

/** After a ping, which a job that is sent late would come before. */
async function timesRun(text) {
  await answeredBy(site, [near, far]);
  return [near, far].map(({ jobs }) => jobs.filter(({ arg }) => arg[0] === text).length);
}

t.test("a minion that has just dropped is waited for, also while the master is killed", async (t) => {
  await cut();
  const command = site.start("brine", ["*", "test.echo", "dropped", "--out=txt"]);
  await command.waitForOutput(/near: dropped/);
  await site.restartBrine({ signal: "SIGKILL" });
  await restore();
  await command.closed;
  t.match(command, { exit: { code: 0 }, stdout: "near: dropped\nfar: dropped\n" });
  t.same(await timesRun("dropped"), [1, 1]);
});

t.test("each silent minion did not run or is uncertain, and a retry goes to the first kind only, once", async (t) => {
  await cut();
  const [result, job] = await Promise.all([
    brine("*", "work.hang", "first", "-t", "1", "--show-jid"),
    client.publish({ target: ["far", "near", "typo"], fun: "work.hang", timeoutSeconds: 1 }),
  ]);
  const jid = jidIn(result);
  t.match(result, { code: 1, stderr: /^brine: far: did not run: it was not connected/m });
  t.match(result.stderr, /^brine: near: uncertain: it was sent the job/m);
  t.match(result.stderr, `brine --retry ${jid}`);
  for await (const { id } of job) t.fail(`${id} returned`);
  t.same(
    job.unanswered.map(({ id, state, reason }) => `${id} ${state} ${reason}`),
    ["far did-not-run not-connected", "near uncertain no-answer", "typo did-not-run no-key"],
  );
  await restore();
  t.same(await timesRun("first"), [1, 0]);

  if (process.getuid() === 0) {
    t.match(await site.run("brine", ["--retry", jid], { env: { SUDO_USER: "ada" } }), { code: 77 }, "not ada's to run");
  }
  const retried = jidIn(await brine("--retry", jid, "--async"));
  t.match(await brine("--retry", jid), { code: 2, stderr: /nothing to retry/ });
  t.same(await timesRun("first"), [1, 1]);
  await site.restartBrine();
  t.match(await runner("jobs.delivery", jid), {
    far: { state: "did-not-run", reason: "not-connected", retried_as: retried },
    near: { state: "uncertain" },
  });
  await subscribed(2);
});

t.test("one that is sent the ping before a batch, and stays silent, did not run the batch", async (t) => {
  const mute = await site.startSimulated("mute", { functions: { ...options.functions, "test.ping": never } });
  const result = await brine("-b", "1", "-t", "1", "mute", "test.echo", "batched");
  t.match(result.stderr, /^brine: mute: did not run: /m);
  t.notOk(mute.jobs.some(({ fun }) => fun === "test.echo"));
  await mute.stop();
  await site.run("brine-key", ["-yd", "mute", "--rotate-aes-key=False"]);
  await subscribed(2);
});

t.test("a batch that halts is not sent later to a minion of its last round that was away", async (t) => {
  // The ping is answered on port 4506, so the link can be gone before the round begins.
  onPing = cut;
  const result = await brine("-b", "2", "--failhard", "*", "test.retcode", "7");
  t.match(result, { code: 7, stderr: /far: did not run: it was not connected when the batch was halted/ });
  await restore();
  t.same(await timesRun(7), [1, 0]);
});

t.test("a job waits for a minion until it connects, or is cancelled", async (t) => {
  await cut();
  const script = `import { BrineClient } from "./dist/index.js";
    const job = { target: "*", fun: "test.echo", args: ["unread"], deliverWithinSeconds: 3600 };
    console.log((await new BrineClient({ configDir: process.argv[1] }).publish(job)).jid);`;
  const program = await run(process.execPath, ["--input-type=module", "-e", script, site.configDir], {
    cwd: PROJECT_DIR,
  });
  t.equal(program.code, 0, "a program that reads no returns can exit");
  const read = await client.publish({ target: "*", fun: "test.echo", args: ["read"], deliverWithinSeconds: 3600 });
  const cancelled = jidIn(await brine("--async", "--deliver-within", "1h30m", "*", "test.echo", "cancelled"));
  await eventually(() => near.returned.includes(cancelled));

  const waiting = await runner("jobs.waiting");
  t.same(Object.keys(waiting), [jidIn(program), read.jid, cancelled]);
  t.match(waiting[cancelled], { Function: "test.echo", Waiting: ["far"] });
  t.equal(Math.round((Date.parse(waiting[cancelled].Until) - Date.now()) / 1_800_000), 3, "for three half hours");
  const follower = site.start("brine", ["--follow", cancelled]);
  await follower.waitForOutput(/near:/);
  t.same(await runner("jobs.cancel", cancelled), { cancelled: ["far"] });
  await follower.closed;
  t.match(follower, { exit: { code: 1 }, stderr: /far: did not run: the job was cancelled/ });

  await restore();
  const returned = [];
  for await (const { id } of read) returned.push(id);
  t.same(returned, ["near", "far"]);
  t.same(await Promise.all(["unread", "read", "cancelled"].map(timesRun)), [
    [1, 1],
    [1, 1],
    [1, 0],
  ]);
  t.same(await runner("jobs.waiting"), {});
});

t.test("what cannot be done as asked is refused", async (t) => {
  const jid = "20200101000000000000";
  const refusals = [
    [["--deliver-within", "soon", "*", "test.true"], 64, /not a time/],
    [["--deliver-within", "31d", "*", "test.true"], 1, /to 30 days/],
    [["--deliver-within", "1h", "-b", "1", "*", "test.true"], 64, /cannot be combined/],
    [["--max-failures", "3", "*", "test.true"], 64, /needs -b/],
    [["--retry", jid, "near", "test.true"], 64, /no target or function/],
    [["--retry", jid], 1, /no job/],
    [["--follow", "../x"], 1, /no job/],
    [["--follow", jid], 1, /no job/],
  ];
  for (const [args, code, stderr] of refusals) t.match(await brine(...args), { code, stderr }, args.join(" "));
  t.notOk(near.jobs.some(({ fun }) => fun === "test.true"));
});

t.test("a minion that has long been gone is not waited for, and never gets the job", async (t) => {
  site.configure({ timeout: 3600, brine: { publish: { hold_seconds: 1, absent_seconds: 1 } } });
  await site.restartBrine();
  await subscribed(2);
  await cut();
  await eventually(async () => {
    const { gone } = await site.publish();
    return gone?.includes("far");
  });
  const result = await brine("*", "test.echo", "gone");
  t.match(result, { code: 1, stdout: /near:\n +gone/, stderr: /far: did not run/ });
  await restore();
  t.same(await timesRun("gone"), [1, 0]);
});
