// Each reason that a minion can be silent for, brought about by its real cause.
import { chmodSync, existsSync, renameSync } from "node:fs";
import { userInfo } from "node:os";
import { pino } from "pino";
import t from "tap";
import { Subscriber } from "zeromq";
import { Control } from "../../dist/control/server.js";
import { NamedSubscriber } from "../../dist/transport/named-subscriber.js";
import { breakPort, startBreakable } from "../scenarios/helpers.js";
import { brineProgram, createSite, eventually, newKeyPair, run } from "../support/index.js";

// Nobody here will answer, so there is no use in waiting.
const IMPATIENT = { timeout: 0.1, gather_job_timeout: 0.1 };
const FETCH_OPTIONS = { cmd: "_master_opts" };

const why = async (site, target) => (await site.run("brine-run", ["manage.why", target, "--out=json"])).json;
const lineAbout = (id, { stderr }) => stderr.split("\n").find((line) => line.startsWith(`brine: ${id}: `));

async function signInOnce(site, id, options) {
  const minion = await site.createSimulated(id, options);
  await minion.session.signIn().catch(() => "refused");
}

/** Calls in, and has a subscription that is never read. */
async function startStuck(t, site, id, address) {
  await (await site.startSimulated(id, { subscribe: false, sourceAddress: address })).request(FETCH_OPTIONS);
  const subscriber = new NamedSubscriber(id, { receiveHighWaterMark: 1, receiveBufferSize: 4096, linger: 0 });
  t.teardown(() => subscriber.close());
  subscriber.subscribe();
  subscriber.connect(`tcp://${address}:0;127.0.0.1:${site.ports.publish}`);
  await eventually(async () => {
    for (let count = 0; count < 4; count++) await site.publish({ tgt: id, arg: ["x".repeat(100_000)] });
    return (await why(site, id))[id].reason === "backed-up";
  });
}

t.test("standard error says why each minion is silent, and standard output keeps Salt's line", async (t) => {
  const site = await createSite(t, { ...IMPATIENT, brine: { publish: { hold_seconds: 0.2 } } });
  await site.startBrine();
  await signInOnce(site, "pending", { accept: false });
  await signInOnce(site, "rejected", { accept: false });
  await site.run("brine-key", ["-y", "-r", "rejected"]);
  await site.createSimulated("denied");
  await signInOnce(site, "denied", { accept: false, keys: await newKeyPair() });
  await signInOnce(site, "old", { accept: false, protocol: 2 });
  await site.createSimulated("unseen");
  await (await site.startSimulated("gone", { sourceAddress: "127.0.0.2" })).stop();
  await (await site.startSimulated("deaf", { subscribe: false, sourceAddress: "127.0.0.3" })).request(FETCH_OPTIONS);
  const never = () => new Promise(() => {});
  await site.startSimulated("hung", { functions: { "test.ping": never, "saltutil.find_job": never } });
  await startStuck(t, site, "stuck", "127.0.0.4");

  const expected = {
    pending: ["key-pending", /its key is pending/],
    rejected: ["key-rejected", /its key is rejected/],
    denied: ["key-denied", /a different key for this id was denied at 20/],
    old: ["protocol-version", /speaks protocol 2 and minimum_auth_version is 3/],
    unseen: ["not-seen", /not seen since the master started at 20/],
    gone: ["disconnected", /disconnected at 20.* UTC, from 127\.0\.0\.2/],
    deaf: [
      "not-subscribed",
      new RegExp(`calls in from 127.0.0.3, but is not subscribed on port ${site.ports.publish}`),
    ],
    stuck: ["backed-up", /backed up: it has not taken \d+ bytes/],
    hung: ["connected", /cannot tell why/],
    typo: ["no-key", /no key for this id/],
  };
  const ids = Object.keys(expected);
  const result = await site.run("brine", ["-L", ids.join(), "test.ping", "--out=json", "--out-indent=-1"]);
  const printed = Object.assign(
    {},
    ...result.stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  );
  const bus = await site.listen();
  const asked = await why(site, `[${ids}]`);
  t.equal(result.code, 1);
  for (const [id, [reason, detail]] of Object.entries(expected)) {
    t.match({ line: lineAbout(id, result), asked: asked[id] }, { line: detail, asked: { reason, detail } }, id);
    t.match(printed[id], `Minion did not return. [${["gone", "deaf"].includes(id) ? "Not connected" : "No response"}]`);
  }
  t.strictSame(bus.matching(/^salt\/job\/.*\/new$/), [], "manage.why sends no job");

  const unmatched = await site.run("brine", ["pend*", "test.ping"]);
  t.match({ code: unmatched.code, line: lineAbout("pending", unmatched) }, { code: 2, line: /its key is pending/ });
  t.match(lineAbout("old", await site.run("brine", ["old", "test.ping"])), /protocol 2/);

  await (await site.startSimulated("neighbour", { subscribe: false })).request(FETCH_OPTIONS);
  t.match((await why(site, "neighbour")).neighbour, { reason: "not-subscribed" }, "although its address subscribes");
  const nameless = new Subscriber({ linger: 0 });
  nameless.subscribe();
  nameless.connect(`tcp://127.0.0.1:${site.ports.publish}`);
  await eventually(async () => /cannot tell: .* gave no name/.test((await why(site, "neighbour")).neighbour.detail));
  nameless.close();

  for (let number = 10; number < 40; number++) await site.createSimulated(`rack${number}`);
  const { stderr } = await site.run("brine", ["rack*", "test.ping"]);
  t.match(
    stderr,
    /^brine: 30 minions \(rack10, .* and 20 more\), did not run: not-seen: .*\n.*--retry \d+\nERROR: [^\n]*\n$/,
    "many are grouped",
  );

  await site.run("brine-run", ["manage.down", "removekeys=True", "tgt=rack1?"]);
  t.strictSame(
    ["rack19", "rack20"].map((id) => existsSync(site.path("pki/minions", id))),
    [false, true],
  );
});

t.test("a job that is held, and then never sent, says both", async (t) => {
  const site = await createSite(t, { ...IMPATIENT, brine: { publish: { expire_seconds: 1 } } });
  await site.createSimulated("web1");
  await startBreakable(site);
  await breakPort(site);
  const result = await site.run("brine", ["web1", "test.ping"]);
  t.match(result, { code: 1, stdout: /Minion did not return/, stderr: /^brine: the master is holding jobs/ });
  t.match(lineAbout("web1", result), /job undelivered: it never left the master/);
  t.equal((await why(site, "web1")).web1.reason, "undelivered");

  const removal = await site.run("brine-run", ["manage.down", "removekeys=True"]);
  t.match(removal, { code: 1, stderr: /could not deliver the ping/ });
  t.ok(existsSync(site.path("pki/minions/web1")), "a ping that never left costs nobody a key");
});

t.test("a master that is not there gets one line, whatever the reason", async (t) => {
  const site = await createSite(t, { timeout: 60 });
  const oneLine = (text) => new RegExp(`^brine: [^\\n]*${text}[^\\n]*\\n$`);
  t.match(await site.run("brine", ["*", "test.ping"]), { code: 69, stderr: oneLine("no master is running") });
  await site.startBrine();
  const minion = await site.startSimulated("web1");

  // A real start is over too soon to be caught, so the master's sockets are hidden behind one that says "starting".
  const sockets = ["master_event_pub.ipc", "brine_control.ipc"].map((name) => site.path("run", name));
  for (const path of sockets) renameSync(path, `${path}.hidden`);
  const starting = new Control();
  starting.addStatus("phase", () => "starting");
  await starting.listen(sockets[1], pino({ enabled: false }));
  t.teardown(() => starting.close());
  const waiting = site.start("brine", ["*", "test.ping"]);
  await waiting.waitForOutput(/still starting/);
  for (const path of sockets) renameSync(`${path}.hidden`, path);
  await waiting.closed;
  t.match(waiting, { exit: { code: 0 }, stdout: "web1:\n    True\n", stderr: oneLine("still starting") });
  t.equal(minion.jobs.length, 1);

  const keyFile = site.path("cache", `.${userInfo().username}_key`);
  chmodSync(keyFile, 0);
  const mortal = process.getuid() === 0 ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] : [];
  const [command, ...args] = [...mortal, ...brineProgram("brine"), "-c", site.configDir, "*", "test.ping"];
  t.match(await run(command, args), { code: 77, stderr: oneLine("no permission to read the key") });

  chmodSync(keyFile, 0o600);
  await site.master.kill();
  t.match(await site.run("brine", ["--async", "*", "test.ping"]), {
    code: 69,
    stderr: oneLine("no master is running"),
  });
});

t.test("a resource is waited for while its manager runs the job", async (t) => {
  const site = await createSite(t, { timeout: 0.1, gather_job_timeout: 1 });
  await site.startBrine();
  const bus = await site.listen();
  const returnForResource = (jid, fun) => manager.ask({ cmd: "_return", jid, fun, return: "done", resource_id: "sw1" });
  // The job ends only at the second question, which comes only if the answer to the first was counted.
  const asked = new Set();
  const findJob = async ({ args: [jid] }) => {
    if (asked.has(jid)) await returnForResource(jid, "work.do");
    asked.add(jid);
    return { jid };
  };
  const manager = await site.startSimulated("manager", { functions: { "saltutil.find_job": findJob } });
  await manager.ask({ cmd: "_register_resources", resources: { switch: ["sw1"] }, resource_grains: {} });

  t.match(await site.run("brine", ["sw1", "work.do", "--out=json"]), { code: 0, json: { sw1: "done" } });
  const { stdout } = await site.run("brine", ["sw1", "work.do", "--async", "-b", "1"]);
  const batch = await bus.waitFor(`salt/batch/${/\d{20}/.exec(stdout)}/complete`);
  t.match(batch.data, { completed: 1, failed: 0 }, "also in a batch that the master runs");
  t.match((await why(site, "sw1")).sw1, { reason: "connected", detail: /a resource of the minion manager/ });
});
