import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { brineProgram, createSite, eventually, run } from "../support/index.js";

const site = await createSite(t, { timeout: 60, gather_job_timeout: 2, brine: { publish: { hold_seconds: 2 } } });
await site.startBrine();

const busy = { now: 0, most: 0, log: [] };
/** Jobs of `gate.wait` run until the test opens the gate. */
const gate = { waiting: [], open: () => gate.waiting.splice(0).map((release) => release("through")) };
const functionsOf = (number) => ({
  "work.do": async () => {
    busy.most = Math.max(busy.most, ++busy.now);
    busy.log.push({ number, startedAt: performance.now() });
    await sleep(50);
    return busy.now--;
  },
  "gate.wait": () => new Promise((resolve) => gate.waiting.push(resolve)),
  "big.text": ({ args }) => "0123456789".repeat(args[0]),
  "sys.list_functions": () => (number <= 3 ? ["work.do"] : []),
  "saltutil.running": ({ minion }) => [...minion.running.values()].map((job) => new Map([...job, ["pid", 7]])),
});
const minions = await site.startCrowd(5, (number) => ({ functions: functionsOf(number), reconnectMs: 100 }));

const brine = (...args) => site.run("brine", args);
const timesSent = (fun) => minions[0].jobs.filter((job) => job.fun === fun).length;
t.beforeEach(() => Object.assign(busy, { most: 0, log: [] }));

t.test("a batch never has more minions at work than its size, and runs each once", async (t) => {
  const { stdout, code } = await brine("-b", "2", "*", "work.do");
  t.equal(code, 0);
  t.ok(busy.most <= 2);
  t.match(stdout, /^\nExecuting run on \['m1', 'm2'\]\n/);
  t.strictSame(busy.log.map(({ number }) => number).sort(), [1, 2, 3, 4, 5]);
});

t.test("--batch-wait keeps a place empty for that long", async (t) => {
  await brine("-b", "1", "--batch-wait", "0.4", "-L", "m1,m2", "work.do");
  t.ok(busy.log[1].startedAt - busy.log[0].startedAt >= 400);
});

t.test("--failhard sends nothing after the first failure", async (t) => {
  const result = await brine("-b", "1", "--failhard", "*", "test.retcode", "3");
  t.match(result, { code: 3, stderr: /failhard: m1 returned 3\n.*not sent the job: 4/ });
  t.equal(timesSent("test.retcode"), 1);
});

t.test("--subset picks among those that have the function, also for batches", async (t) => {
  const { json } = await brine("--subset", "2", "--static", "--out=json", "*", "work.do");
  t.match(Object.keys(json).join(), /^m[123],m[123]$/);
  t.equal(busy.log.length, 2);
});

t.test("--batch-safe-limit turns a wide target into batches", async (t) => {
  const { stdout } = await brine("--batch-safe-limit=3", "--batch-safe-size=1", "*", "work.do");
  t.match(stdout, /NOTICE: Too many minions/);
  t.equal(busy.most, 1);
});

t.test("what cannot be done as asked is refused before a job is sent", async (t) => {
  const before = minions[0].jobs.length;
  for (const [args, code, stderr] of [
    [["-b", "some", "*", "work.do"], 64, /batch size 'some'/],
    [["-t", "soon", "*", "work.do"], 64, /--timeout: invalid number/],
    [["-L", "-G", "m1", "work.do"], 64, /mutually exclusive/],
    [["--s", "*", "work.do"], 64, /ambiguous option/],
    [["--out-file", site.path("no/such/file"), "*", "work.do"], 64, /cannot write --out-file/],
    [["-N", "nope", "work.do"], 1, /Node group nope unavailable/],
    [["*"], 42, /Incomplete options/],
  ]) {
    t.match(await brine(...args), { code, stderr }, args.join(" "));
  }
  t.equal(minions[0].jobs.length, before);
});

t.test("the job's options reach the minion", async (t) => {
  await site.run("brine", ["m1", "test.arg", "--return=syslog", "--metadata={ticket: 7}", "--args-stdin"], {
    input: "a=1\r\nb",
  });
  t.match(minions[0].jobs.at(-1), { ret: "syslog", metadata: { ticket: 7 }, arg: ["b", { a: 1 }] });
});

t.test("a Saltfile gives defaults, and the command line overrules them", async (t) => {
  const saltfile = site.write("Saltfile", "salt:\n  output: txt\n  show_jid: True\n");
  t.match((await brine("--saltfile", saltfile, "m1", "test.ping")).stdout, /^jid: \d+\nm1: True\n$/);
  t.match((await brine("--saltfile", saltfile, "m1", "test.ping", "--out=raw")).stdout, /\{'m1': True\}/);
});

t.test("--out-file replaces or extends the file, and --progress prints only the summary", async (t) => {
  const path = site.write("out.txt", "old\n");
  t.equal((await brine("m1", "test.ping", "--out=txt", "--out-file", path)).stdout, "");
  await brine("m2", "test.ping", "--out=txt", "--out-file", path, "--out-file-append");
  t.equal(readFileSync(path, "utf8"), "m1: True\nm2: True\n");
  t.match((await brine("*", "test.ping", "--progress")).stdout, /^\n\n-+\nSummary\n.*returned: 5\n/s);
});

t.test("colour is for terminals, unless NO_COLOR is set", async (t) => {
  const command = [...brineProgram("brine"), "-c", site.configDir, "m1", "test.ping"]
    .map((word) => `'${word}'`)
    .join(" ");
  const onTerminal = async (NO_COLOR) =>
    (await run("script", ["-qec", command, "/dev/null"], { env: { NO_COLOR } })).stdout;
  t.match(await onTerminal(""), "\x1b[0;36mm1\x1b[0;0m:");
  t.match(await onTerminal("1"), "m1:\r\n    True\r\n");
});

t.test("a return above max_event_size arrives whole", async (t) => {
  const { json } = await brine("m1", "big.text", "300000", "--out=json");
  t.equal(json.m1.length, 3_000_000);
});

t.test("a closed pipe is no error, and does not cut a batch short", async (t) => {
  const program = site.start("brine", ["-b", "1", "*", "work.do"]);
  program.child.stdout.destroy();
  t.equal((await program.exited).code, 0);
  t.equal(program.stderr, "");
  t.equal(busy.log.length, 5);
});

t.test("the timeout is no deadline for a job that still runs", async (t) => {
  const asked = timesSent("saltutil.find_job");
  const result = brine("-t", "0.1", "m1", "gate.wait");
  await eventually(() => timesSent("saltutil.find_job") >= asked + 2);
  gate.open();
  t.match(await result, { code: 0, stdout: "m1:\n    through\n" });
});

t.test("after Ctrl-C the job can be seen running, and looked up as the message says", async (t) => {
  const program = site.start("brine", ["-L", "m1,m2", "gate.wait", "--show-jid"]);
  const [jid] = await program.waitForOutput(/\d{20}/);
  await eventually(() => gate.waiting.length === 2);
  program.signal("SIGINT");
  await program.closed;
  t.equal(program.exit.code, 1);
  t.match(program.stderr, `brine-run jobs.lookup_jid ${jid}`);

  const active = (await site.run("brine-run", ["jobs.active", "--out=json"])).json;
  t.match(active[jid], { Function: "gate.wait", Running: [Object, Object] });
  gate.waiting.shift()("first");
  await eventually(() => minions.some((minion) => minion.returned.includes(jid)));
  const { json } = await site.run("brine-run", ["jobs.lookup_jid", jid, "missing=True", "--out=json"]);
  t.strictSame(Object.values(json).sort(), ["Minion did not return", "first"]);
  gate.open();
});

t.test("list_jobs searches by function, target and time, also among jobs of several functions", async (t) => {
  const [jid] = (await brine("m4", "test.true,test.false", ",", "--show-jid")).stdout.match(/\d{20}/);
  const found = async (...args) =>
    Object.keys((await site.run("brine-run", ["jobs.list_jobs", "--out=json", ...args])).json);
  t.strictSame(await found("search_function=*.false", "search_target=m4", "start_time=2020-01-31T14:00"), [jid]);
  t.strictSame(await found("end_time=2020, Jan 31 14:00"), []);
});

t.test("brine-run lists who is up and present, follows events, and names salt-run for the rest", async (t) => {
  const events = site.start("brine-run", ["state.event", "salt/job/*/ret/m5", "count=1"]);
  await eventually(async () => {
    await site.publish();
    return events.exit;
  });
  await events.closed;
  const [tag, data] = events.stdout.split("\t");
  t.match({ tag, data: JSON.parse(data) }, { tag: /ret\/m5$/, data: { id: "m5", return: true } });
  t.equal((await site.run("brine-run", ["manage.up", "m[12]"])).stdout, "- m1\n- m2\n");
  t.equal(
    (await site.run("brine-run", ["manage.present", "subset=m3", "show_ip=True"])).stdout,
    "m3:\n    127.0.0.1\n",
  );
  t.match(await site.run("brine-run", ["fileserver.update"]), { code: 1, stderr: /salt-run fileserver\.update/ });
});

t.test("a job outlives a restart of the master, and is not sent again", async (t) => {
  const sent = timesSent("gate.wait");
  const program = site.start("brine", ["m1", "gate.wait"]);
  await eventually(() => gate.waiting.length === 1);
  // Frozen, the command misses the return on the bus, and has to find it in the job cache.
  program.freeze();
  await site.restartBrine();
  const bus = await site.listen();
  gate.open();
  await bus.waitFor(/ret\/m1$/);
  program.thaw();
  await program.closed;
  t.match({ ...program.exit, stdout: program.stdout }, { code: 0, stdout: "m1:\n    through\n" });
  t.equal(timesSent("gate.wait"), sent + 1);
});
