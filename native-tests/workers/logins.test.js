import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { auditLines } from "../health/audit-lines.js";
import { createSite, eventually, freePort, saltProgram, withoutSalt } from "../support/index.js";
import { logins, PASSWORD, publish, rootKey } from "./helpers.js";

const as = (username, password = PASSWORD) => ({ eauth: "sharedsecret", username, password });

t.test("a site with external_auth", { skip: withoutSalt }, async (t) => {
  const port = await freePort();
  const site = await createSite(t, {
    ...logins({ alice: ["test.ping", "@events", { "@runner": ["test.arg"] }], admin: ["@wheel"], nobody: [] }),
    token_expire_user_override: true,
    publisher_acl: { daemon: ["test.ping"] },
    netapi_enable_clients: ["local", "runner"],
    rest_cherrypy: { host: "127.0.0.1", port, disable_ssl: true, thread_pool: 4 },
  });
  await site.startBrine({ salt: "3008" });
  const bus = await site.listen();
  const api = site.spawn(saltProgram("3008", "salt-api"), ["-c", site.configDir]);
  await site.startMinion("web1");
  const request = (path, body, token) =>
    fetch(`http://127.0.0.1:${port}${path}`, {
      method: body ? "POST" : "GET",
      headers: { accept: "application/json", "content-type": "application/json", "x-auth-token": token ?? "" },
      body: JSON.stringify(body),
    });
  const jobsOf = (fun) => bus.matching(({ tag, data }) => tag.endsWith("/new") && data.fun === fun);

  await t.test("stock salt-api logs in, runs a job and a runner, and streams events", async (t) => {
    await api.until(async () => (await request("/")).ok, { what: "salt-api to answer", timeoutMs: 120_000 });
    t.equal((await request("/login", as("alice", "wrong"))).status, 401, "a wrong password is refused");
    const [{ token }] = (await (await request("/login", as("alice"))).json()).return;
    const call = (low) => request("/", [low], token);

    const stream = (await request("/events", undefined, token)).body.pipeThrough(new TextDecoderStream()).getReader();
    let streamed = "";
    const reading = (async () => {
      while (!/tag: salt\/job\/\d+\/ret\/web1/.test(streamed)) {
        const { value, done } = await stream.read();
        if (done) throw new Error(`the event stream ended after: ${streamed}`);
        streamed += value;
      }
    })();
    const ping = await call({ client: "local", tgt: "web1", fun: "test.ping" });
    t.strictSame(await ping.json(), { return: [{ web1: true }] });
    await reading;
    await stream.cancel();

    const runner = await call({ client: "runner", fun: "test.arg", colour: "red" });
    t.has((await runner.json()).return[0], { kwargs: { colour: "red" } });

    t.equal((await call({ client: "local", tgt: "web1", fun: "test.version" })).status, 401);
    t.equal((await call({ client: "runner", fun: "jobs.active" })).status, 401);
    t.strictSame([...jobsOf("test.version"), ...jobsOf("runner.jobs.active")], []);
  });

  await t.test("publish takes a password, within the user's permissions", async (t) => {
    const attempt = (fun, kwargs) => publish(site, "web1", fun, [], { kwargs });
    t.has(await attempt("test.ping", as("alice")), { load: { minions: ["web1"] } });
    t.has(await attempt("test.ping", as("alice", "wrong")), { error: { name: "AuthenticationError" } });
    t.has(await attempt("test.version", as("alice")), { error: { name: "AuthorizationError" } });
    t.has(await attempt("test.ping", as("nobody")), { error: { name: "AuthorizationError" } });
  });

  await t.test("every runner and wheel call is authenticated and authorized", async (t) => {
    const calls = [
      { cmd: "runner", fun: "jobs.active" },
      { cmd: "wheel", fun: "key.delete", match: "web1" },
    ];
    const attempts = [
      [{}, "UserAuthenticationError"],
      [{ key: "guess", user: "root" }, "UserAuthenticationError"],
      [{ token: "0".repeat(64) }, "TokenAuthenticationError"],
      [{ token: "0".repeat(64), key: rootKey(site) }, "TokenAuthenticationError"],
      [as("alice"), "EauthAuthenticationError"],
    ];
    const limitedKey = join(site.cacheDir, ".daemon_key");
    if (existsSync(limitedKey)) {
      attempts.push([{ key: readFileSync(limitedKey, "utf8"), user: "root" }, "UserAuthenticationError"]);
    }
    for (const call of calls) {
      for (const [credentials, name] of attempts) {
        t.has(await site.clearRequest({ ...call, ...credentials }), { error: { name } }, `${call.cmd}: ${name}`);
      }
    }
    t.ok(existsSync(join(site.pkiDir, "minions/web1")));
    t.strictSame(jobsOf("runner.jobs.active"), []);
  });

  await t.test("a call without the permission is audited as its user's, by token or password", async (t) => {
    const { token } = await site.clearRequest({ cmd: "mk_token", ...as("alice") });
    for (const cmd of ["runner", "wheel"]) {
      const fun = `${cmd}.forbidden`;
      for (const credentials of [{ token }, as("alice"), as("alice", "wrong")])
        await site.clearRequest({ cmd, fun, ...credentials });
      t.strictSame(
        auditLines(site, { event: "refusal", user: "alice", fun }).map(({ reason }) => reason),
        ["authorization", "authorization", "login"],
      );
    }
  });

  await t.test("an expired token is refused before its first use", async (t) => {
    const { token, expire } = await site.clearRequest({ cmd: "mk_token", ...as("admin"), token_expire: 1 });
    await eventually(() => Date.now() / 1000 > expire);
    const reply = await site.clearRequest({ cmd: "wheel", fun: "key.list_all", token });
    t.has(reply, { error: { name: "TokenAuthenticationError" } });
    t.strictSame(await site.clearRequest({ cmd: "get_token", token }), {});
  });

  await t.test("a token that is no file name reads and removes nothing", async (t) => {
    const { token: kept } = await site.clearRequest({ cmd: "mk_token", ...as("alice") });
    const beside = site.write("cache/beside.p", Buffer.from([0x80]));
    const refused = { error: { name: /AuthenticationError$/ } };
    for (const token of ["../beside", "", null, 7, [kept]]) {
      t.strictSame(await site.clearRequest({ cmd: "get_token", token }), {});
      t.match(await site.clearRequest({ cmd: "runner", fun: "test.arg", token }), refused);
      t.match(await publish(site, "web1", "test.ping", [], { kwargs: { token } }), refused);
    }
    t.ok(existsSync(beside));
    t.has(await site.clearRequest({ cmd: "get_token", token: kept }), { name: "alice" });
    t.equal(await site.clearRequest({ cmd: "get_token" }), false);
  });

  await t.test("wheel writes files only inside their own folders", async (t) => {
    const wheel = (fun, fields) => site.clearRequest({ cmd: "wheel", fun, ...as("admin"), ...fields });
    await wheel("pillar_roots.write", { path: "inside.sls", data: "a: 1" });
    t.ok(existsSync(site.path("pillar/inside.sls")));
    await wheel("pillar_roots.write", { path: "../outside", data: "a: 1" });
    await wheel("file_roots.write", { path: "../outside", data: "a: 1" });
    await wheel("config.update_config", { file_name: "../../outside", yaml_contents: { a: 1 } });
    t.strictSame(
      readdirSync(site.dir).filter((name) => name.startsWith("outside")),
      [],
    );
  });

  await t.test("no password reaches the log, the bus or the job cache", async (t) => {
    const jobs = readdirSync(join(site.cacheDir, "jobs"), { recursive: true }).filter((path) => path.endsWith(".p"));
    const stored = jobs.map((path) => readFileSync(join(site.cacheDir, "jobs", path), "latin1"));
    t.ok(stored.length > 0);
    for (const text of [site.master.output, JSON.stringify(bus.events.map(({ data }) => data)), stored.join()]) {
      t.notOk(text.includes(PASSWORD));
    }
  });
});

t.test("without external_auth, a log-in starts no Python", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  await site.startBrine({ salt: "3008" });
  t.equal(await site.clearRequest({ cmd: "mk_token", ...as("alice") }), "");
  t.strictSame(await site.clearRequest({ cmd: "get_token", token: "0".repeat(64) }), {});
  const reply = await site.clearRequest({ cmd: "runner", fun: "test.arg", ...as("alice") });
  t.has(reply, { error: { name: "EauthAuthenticationError" } });
  t.strictSame(site.master.descendants(/main\.py/), []);
});

t.test("with no Salt, a runner call is told what is missing", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const reply = await site.clearRequest({ cmd: "runner", fun: "test.arg", key: rootKey(site) });
  t.match(reply.error.message, /no Salt was found/);
});
