// What a peer with no key can and cannot do, and how a minion can trust the master's answers.
import { createPublicKey, verify } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import t from "tap";
import { Subscriber } from "zeromq";
import { Ext } from "../../dist/python-compat/value.js";
import { CLEAR_COMMANDS, MINION_COMMANDS } from "../../dist/requests/commands.js";
import { pack, Raw, unpack } from "../../dist/wire/codec.js";
import { Crypticle, newKeyString } from "../../dist/wire/crypticle.js";
import { Fields } from "../../dist/wire/fields.js";
import { decryptOaep } from "../../dist/wire/rsa.js";
import { createSite, eventually, newKeyPair, sharedKeyPair } from "../support/index.js";
import {
  answersJobs,
  authLoad,
  BAD_LOAD,
  clear,
  eventsOf,
  filesUnder,
  masterUsersKey,
  NONCE,
  nested,
  RawPeer,
  sendOnce,
} from "./helpers.js";

const { publicKey } = await sharedKeyPair();
const JOB = { cmd: "publish", tgt: "*", tgt_type: "glob", fun: "test.ping", arg: [], ret: "", jid: "", user: "root" };

t.test("a master with default settings", async (t) => {
  const site = await createSite(t, { request_server_ttl: 600 });
  await site.startBrine();
  const bus = await site.listen();
  const minion = await site.startSimulated("web1");
  const anonymous = await RawPeer.connect(site);
  const masterKey = createPublicKey(readFileSync(site.path("pki/master.pub")));
  const signIn = async (...load) => {
    const reply = await anonymous.request(clear(authLoad(...load)));
    return { ...reply, body: unpack(Buffer.from(reply.load)) };
  };

  await t.test("commands come from two fixed tables (CVE-2020-11651)", async (t) => {
    const internals = ["_prep_auth_info", "_send_pub", "_handle_minion_event", "verify_minion", "constructor"];
    for (const cmd of [...internals, "__proto__", "toString", "get", "size"]) {
      t.strictSame(await anonymous.request(clear({ cmd })), {}, `${cmd} in the clear`);
      t.strictSame(await minion.ask({ cmd }), {}, `${cmd} encrypted`);
    }
    for (const cmd of MINION_COMMANDS.keys()) {
      t.strictSame(await anonymous.request(clear({ cmd, id: "web1" })), {}, `${cmd} needs encryption`);
    }
    t.strictSame(await minion.ask({ ...JOB, key: masterUsersKey(site) }), {}, "publish is no minion command");
  });

  await t.test(
    "a command serves a caller with no credentials only if the table says that anyone may call it",
    async (t) => {
      const isRefusal = (reply) => [false, ""].includes(reply) || /AuthenticationError$/.test(reply.error?.name);
      for (const [cmd, { caller }] of CLEAR_COMMANDS) {
        const load = cmd === "_auth" ? authLoad("caller", publicKey) : { ...JOB, cmd, key: "guess" };
        t.equal(isRefusal(await anonymous.request(clear(load))) ? "user" : "anyone", caller, cmd);
      }
    },
  );

  await t.test("no reply discloses a key file (CVE-2020-11651)", async (t) => {
    const replies = [await minion.ask({ cmd: "_master_opts" })];
    for (const cmd of ["ping", "publish", "runner", "wheel", "mk_token", "get_token"]) {
      replies.push(await anonymous.request(clear({ ...JOB, cmd, key: "guess" })));
    }
    const privateLine = readFileSync(site.path("pki/master.pem"), "utf8").split("\n")[10];
    for (const secret of [masterUsersKey(site), privateLine]) t.notOk(JSON.stringify(replies).includes(secret));
  });

  await t.test("a peer with no key can do nothing but ask to sign in", async (t) => {
    const filesBefore = filesUnder(site.pkiDir);
    const events = await eventsOf(site, bus, async () => {
      for (const key of [undefined, "", null, true, [], {}, newKeyString(), masterUsersKey(site).slice(0, -1)]) {
        for (const cmd of ["publish", "runner", "wheel"]) {
          const { error } = await anonymous.request(clear({ ...JOB, cmd, key }));
          t.match(error.name, /AuthenticationError$/);
        }
      }
      for (const kwargs of [{ token: "" }, { eauth: "auto", username: "root" }, { auth_list: [] }]) {
        t.has(await anonymous.request(clear({ ...JOB, kwargs })), { error: { name: "AuthenticationError" } });
      }
      const load = new Crypticle(newKeyString()).seal(pack({ cmd: "_master_opts", id: "web1", nonce: NONCE }));
      t.equal(await anonymous.request(pack({ enc: "aes", load, version: 3, id: "web1" })), BAD_LOAD);
    });
    t.strictSame(events, []);
    t.strictSame(filesUnder(site.pkiDir), filesBefore);
    t.strictSame([...(await signIn("newcomer", publicKey)).body.keys()], ["ret", "nonce"]);
  });

  await t.test("an id names one file of the key folder, or is refused", async (t) => {
    const before = filesUnder(site.pkiDir);
    const paths = ["", ".", "..", "../minions/evil", "a/b", "a\\b", "a\0b", site.path("evil")];
    for (const id of [...paths, ".hidden", "a\n\nb", "\x1b[2J", "x".repeat(241)]) {
      t.equal((await signIn(id, publicKey)).body.get("ret"), false, JSON.stringify(id).slice(0, 30));
    }
    for (const id of [5, null, ["a"], Buffer.of(0xff)]) {
      t.equal(await anonymous.request(clear(authLoad(id, publicKey))), BAD_LOAD);
    }
    t.strictSame(filesUnder(site.pkiDir), before);
  });

  await t.test("nothing but one usable public key is stored", async (t) => {
    const [small, { privateKey }] = [await newKeyPair(512), await sharedKeyPair()];
    const texts = ["", `\x1b[2J\n${publicKey}`, publicKey + publicKey, privateKey + publicKey, small.publicKey];
    for (const pub of texts) t.equal((await signIn("odd-key", pub)).body.get("ret"), false);
    t.notOk(readdirSync(site.path("pki/minions_pre")).includes("odd-key"));
  });

  await t.test("every _auth reply is signed, with the nonce (CVE-2022-22935)", async (t) => {
    site.write("pki/minions_rejected/banned", publicKey);
    const outcomes = [
      ["web1", publicKey, undefined],
      ["waiting", publicKey, true],
      ["banned", publicKey, false],
      ["web1", (await newKeyPair(1024)).publicKey, false],
      ["../invalid", publicKey, false],
    ];
    for (const [id, pub, ret] of outcomes) {
      const { load, sig, body } = await signIn(id, pub);
      t.ok(verify("sha1", Buffer.from(load), masterKey, sig), id);
      t.strictSame([body.get("ret"), body.get("nonce")], [ret, NONCE]);
    }
  });

  await t.test("a pillar reply is signed together with its key and the nonce (CVE-2022-22934)", async (t) => {
    const reply = await sendOnce(minion, { cmd: "_pillar", grains: {}, ver: "2" });
    const keyString = decryptOaep(minion.session.identity.keys.privateKey, reply.get("key"), "OAEP-SHA1").toString();
    const signed = Fields.parse(new Crypticle(keyString).open(reply.get("pillar")));
    t.ok(verify("sha1", signed.bytes("data"), masterKey, signed.bytes("sig")));
    const data = Fields.parse(signed.bytes("data"));
    t.strictSame([data.bytes("key"), data.text("nonce")], [reply.get("key"), NONCE]);
  });

  await t.test("every publication has a rising serial, and every reply the nonce (CVE-2022-22936)", async (t) => {
    const socket = new Subscriber({ linger: 0, receiveTimeout: 100 });
    t.teardown(() => socket.close());
    socket.connect(`tcp://127.0.0.1:${site.ports.publish}`);
    socket.subscribe();
    const serials = [];
    await eventually(async () => {
      await site.publish();
      const blob = Fields.parse((await socket.receive())[0]).bytes("load");
      return serials.push(Fields.parse(minion.session.shared.open(blob)).integer("serial")) >= 3;
    });
    t.ok(serials[0] > 0 && serials[1] > serials[0] && serials[2] > serials[1]);
    const session = new Crypticle(readFileSync(site.path("cache/sessions/web1"), "utf8"));
    const reply = await sendOnce(minion, { cmd: "_file_envs" });
    t.strictSame(unpack(session.open(reply, Buffer.from(NONCE))), ["base"]);
    t.equal(await minion.send(minion.session.envelope({ cmd: "_file_envs" }, null)), BAD_LOAD, "none without");
  });

  await t.test("malformed input gets a reply and harms no other request (CVE-2023-20897)", async (t) => {
    const whole = clear({ cmd: "ping" });
    const bodies = [
      ...["", "c1", "81", "dfffffffff", "dbffffffff", "c0"].map((hex) => Buffer.from(hex, "hex")),
      whole.subarray(0, -1),
      Buffer.concat([whole, whole]),
      clear("text"),
      clear(nested(100_000)),
      pack({ enc: "aes", load: {}, version: 3, id: "web1" }),
      pack({ enc: "clear", load: { cmd: "ping" }, version: 3, padding: "x".repeat(100_000) }),
      clear(new Map(Array.from({ length: 50_000 }, (_, n) => [n, n]))),
    ];
    for (const body of bodies) t.match(await anonymous.request(body), /^bad load|must be a dict/);
    t.strictSame(await anonymous.request(whole), { cmd: "ping" });
    await answersJobs(site, minion);
  });

  await t.test("a request holds nothing that Python would read otherwise, or not at all", async (t) => {
    const ext = (type, content) => new Ext(type, Buffer.from(content));
    const giveBack = (value) => sendOnce(minion, { cmd: "_return", jid: "req", fun: "test.arg", return: value });
    const refused = {
      "an extension that Python takes for the key `id`": new Map([[ext(1, "id"), "db1"]]),
      "a list as a key": new Map([[[1], 1]]),
      "a map as a key": new Map([[{}, 1]]),
      "the 30th of February": ext(78, "20260230T00:00:00.000000"),
      "a constant that is no pair": ext(79, pack([1])),
      "a constant named like a path": ext(79, pack(["/../x", null])),
      "a timestamp": new Raw(Buffer.from("d6ff00000000", "hex")),
    };
    for (const [what, value] of Object.entries(refused)) t.equal(await giveBack(value), BAD_LOAD, what);
    const twice = new Map([...Object.entries({ cmd: "get_token", token: "a" }), [ext(1, "token"), "../b"]]);
    t.equal(await anonymous.request(clear(twice)), BAD_LOAD);
    const salts = new Map([[ext(78, "20240229T23:59:59.999999"), ext(79, pack(["NOT_SET", null]))]]);
    t.not(await giveBack(salts), BAD_LOAD, "Salt's own extensions pass");
  });

  await t.test("request_server_ttl refuses a replay (CVE-2024-38823)", async (t) => {
    const sentAgo = (seconds) => sendOnce(minion, { cmd: "_file_envs", ts: Math.floor(Date.now() / 1000) - seconds });
    t.not(await sentAgo(10), BAD_LOAD);
    t.equal(await sentAgo(700), BAD_LOAD);
    t.equal(await sendOnce(minion, { cmd: "_file_envs", ts: undefined }), BAD_LOAD);
  });

  await t.test("minimum_auth_version holds for every request (CVE-2025-62349)", async (t) => {
    const { keys } = minion.session.identity;
    const load = minion.session.shared.seal(pack({ cmd: "_file_envs", id: "web1", tok: keys.tok, nonce: NONCE }));
    for (const version of [2, 0, -1, "3", null, true]) {
      t.equal(await anonymous.request(clear(authLoad("web1", publicKey), version)), BAD_LOAD);
      t.equal(await anonymous.request(clear({ ...JOB, key: masterUsersKey(site) }, version)), BAD_LOAD);
      t.equal(await anonymous.request(pack({ enc: "aes", load, version })), BAD_LOAD);
    }
    t.equal(await site.metric("brine_refused_requests_total", { reason: "protocol-version" }), 18);
  });
});
