import t from "tap";
import { brineProgram, createSite, eventually, signal } from "../support/index.js";

const site = await createSite(t, { timeout: 100, sudo_acl: true, publisher_acl: { ada: ["test.ping"] } });
await site.startBrine();
/** A job of `gate.wait` ends with the return code that the test gives it. */
const gates = new Map();
const wait = async (call) => {
  call.retcode = await new Promise((open) => gates.set(call.minion.id, open));
  return "through";
};
const minions = await site.startCrowd(3, { functions: { "gate.wait": wait } });

async function letThrough(id, retcode = 0) {
  (await eventually(() => gates.get(id)))(retcode);
  gates.delete(id);
}
const jidIn = ({ stdout }) => stdout.match(/\d{20}/)[0];
function onTerminal(...args) {
  const command = [...brineProgram("brine"), "-c", site.configDir, ...args].map((word) => `'${word}'`).join(" ");
  return site.spawn("script", ["-qec", command, "/dev/null"], { env: { TERM: "xterm", NO_COLOR: "1" } });
}

t.test("--follow prints what has come and what comes, and only a terminal sees progress", async (t) => {
  const jid = jidIn(await site.run("brine", ["--async", "*", "gate.wait"]));
  await letThrough("m1");
  const [piped, terminal] = [site.start("brine", ["--follow", jid, "--out=txt"]), onTerminal("--follow", jid)];
  await terminal.waitForOutput(/1 returned, 0 failed, 2 running, 0 waiting/);
  await piped.waitForOutput(/m1: through/);
  await letThrough("m2", 3);
  await terminal.waitForOutput(/1 returned, 1 failed, 1 running, 0 waiting/);

  const ret = { __id__: "motd\x1b]0;owned\x07", __run_num__: 1, result: false, comment: "no\nsuch \x1b[2Jfile" };
  await minions[2].ask({ cmd: "_minion_event", tag: `salt/job/${jid}/prog/m3/1`, data: { ret, len: 4 } });
  await terminal.waitForOutput(/m3 \[2\/4\]/);
  await letThrough("m3");
  await Promise.all([piped.closed, terminal.closed]);

  t.strictSame(
    [piped.exit.code, piped.stdout, piped.stderr],
    [1, "m1: through\nm2: through\nm3: through\n", "ERROR: Minions returned with non-zero exit code\n"],
  );
  const screen = terminal.stdout.split("\r\n").map((line) => line.split("\r\x1b[K").at(-1));
  t.strictSame(screen, [
    ...["m1:", "    through", "m2:", "    through"],
    String.raw`m3 [2/4] failed motd\x1b]0;owned\x07: no\x0asuch \x1b[2Jfile`,
    ...["m3:", "    through", "ERROR: Minions returned with non-zero exit code", ""],
  ]);

  const done = await site.run("brine", ["--follow", jid, "--static", "--out=json"]);
  t.match(done, { code: 1, json: { m1: "through", m2: "through", m3: "through" } }, "a job that is done");
  if (process.getuid() === 0) {
    t.match(await site.run("brine", ["--follow", jid], { env: { SUDO_USER: "ada" } }), { code: 77, stdout: /^$/ });
  }
});

t.test("a batch counts the minions whose turn has not come, whoever drives it", async (t) => {
  const jid = jidIn(await site.run("brine", ["--async", "-b", "1", "*", "gate.wait"]));
  for (const args of [
    ["--follow", jid],
    ["-b", "1", "*", "gate.wait"],
  ]) {
    const terminal = onTerminal(...args);
    await letThrough("m1");
    await terminal.waitForOutput(/1 returned, 0 failed, 1 running, 1 waiting/);
    for (const id of ["m2", "m3"]) await letThrough(id);
    await terminal.closed;
    t.same([terminal.exit.code, terminal.stdout.match(/through/g).length], [0, 3], args[0]);
  }
});

t.test("a batch for the master outlives a terminal that hangs up during the ping", async (t) => {
  await site.startSimulated("slow", { functions: { "test.ping": wait } });
  const bus = await site.listen();
  const terminal = onTerminal("--async", "-b", "1", "*", "test.echo", "on");
  await eventually(() => gates.has("slow"));
  signal(terminal.pid, "SIGKILL");
  await terminal.exited;
  await letThrough("slow");
  t.match((await bus.waitFor(/^salt\/batch\/\d+\/complete$/)).data, { completed: 4 });
});
