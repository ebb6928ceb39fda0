import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { createServer } from "node:net";
import { userInfo } from "node:os";
import { join } from "node:path";
import t from "tap";
import { Router } from "zeromq";
import { busEvent, encodeFrame } from "../../dist/events/frames.js";
import { BrineClient, BrineError } from "../../dist/index.js";
import { pack } from "../../dist/wire/codec.js";
import { createSite, freePort } from "../support/index.js";

async function collect(job) {
  const returns = [];
  for await (const result of job) returns.push(result);
  return returns.sort((left, right) => left.id.localeCompare(right.id));
}

t.test("a Node program publishes jobs and iterates over their returns", async (t) => {
  const site = await createSite(t, { timeout: 60, gather_job_timeout: 0.2 });
  const client = new BrineClient({ configDir: site.configDir });
  const refusal = await client.publish({ target: "*", fun: "test.ping" }).catch((error) => error);
  t.type(refusal, BrineError);
  t.equal(refusal.code, "MASTER_NOT_RUNNING");

  await site.startBrine();
  await site.startCrowd(2);
  await site.createSimulated("down");
  const [echo, failing] = await Promise.all([
    client.publish({ target: "m*", fun: "test.arg", args: [1.5, 2n ** 63n], kwargs: { a: [null] } }),
    client.publish({ target: ["m2"], fun: "test.retcode", args: [3] }),
  ]);
  const value = { args: [1.5, 2n ** 63n], kwargs: { a: [null] } };
  t.strictSame(
    await collect(echo),
    ["m1", "m2"].map((id) => ({ id, value, retcode: 0 })),
  );
  t.match(await collect(failing), [{ id: "m2", retcode: 3 }]);

  const unanswered = await client.publish({ target: ["down", "nobody"], fun: "test.ping", timeoutSeconds: 0.1 });
  t.strictSame([await collect(unanswered), unanswered.silent], [[], ["down", "nobody"]]);
  const unmatched = await client.publish({ target: "nobody", fun: "test.ping" });
  t.strictSame([unmatched.jid, await collect(unmatched)], [undefined, []]);
});

t.test("the client needs no place in the request port's queue, and uses the port where it must", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  await site.startCrowd(1);
  const ping = async (configDir) =>
    collect(await new BrineClient({ configDir }).publish({ target: "m1", fun: "test.ping" }));
  const answer = [{ id: "m1", value: true, retcode: 0 }];

  const config = readFileSync(join(site.configDir, "master"), "utf8");
  site.write("portless/master", `${config.replace(/^"?ret_port.*$/m, "")}\nret_port: ${await freePort()}\n`);
  const portless = join(site.dir, "portless");
  t.same(await ping(portless), answer);

  const socket = join(site.sockDir, "brine_request.ipc");
  renameSync(socket, `${socket}.away`);
  await t.rejects(ping(portless), { code: "MASTER_UNREACHABLE" });
  t.same(await ping(site.configDir), answer);

  renameSync(`${socket}.away`, socket);
  await master.stop();
  t.notOk(existsSync(socket), "a stop removes it");
});

/** Stands in for a master whose whole fleet answers, twice, before the reply to `publish` has left. */
async function hastyMaster(t, site, ids, framing) {
  const jid = "20260131140000123456";
  site.write(`cache/.${userInfo().username}_key`, "key");
  mkdirSync(site.sockDir, { recursive: true });
  const bus = createServer().listen(site.path("run/master_event_pub.ipc"));
  const requests = new Router({ linger: 0 });
  await requests.bind(`tcp://127.0.0.1:${site.ports.request}`);
  t.teardown(() => {
    requests.close();
    bus.close();
  });
  return async () => {
    const [[listener], [peer]] = await Promise.all([once(bus, "connection"), requests.receive()]);
    const frames = ids.map((id) => encodeFrame(busEvent(`salt/job/${jid}/ret/${id}`, { id, return: true }), framing));
    await new Promise((resolve) =>
      listener.on("error", () => {}).write(Buffer.concat([...frames, ...frames]), resolve),
    );
    await requests.send([peer, "", pack({ enc: "clear", load: { jid, minions: ids } })]);
  };
}

for (const framing of ["bare", "length"]) {
  t.test(`brine prints each of 10,000 returns once, with ${framing} framing`, async (t) => {
    const site = await createSite(t);
    const ids = Array.from({ length: 10_000 }, (_, at) => `m${at}`);
    const answer = await hastyMaster(t, site, ids, framing);
    const [, { stdout, code }] = await Promise.all([answer(), site.run("brine", ["*", "test.ping", "--out=txt"])]);
    t.equal(code, 0);
    t.ok(stdout === ids.map((id) => `${id}: True\n`).join(""));
  });
}
