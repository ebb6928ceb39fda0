import { randomBytes } from "node:crypto";
import t from "tap";
import { openLarge } from "../../dist/requests/large-requests.js";
import { PooledRaw, pack, Raw } from "../../dist/wire/codec.js";
import { Crypticle, newKeyString } from "../../dist/wire/crypticle.js";
import { CryptoThreads } from "../../dist/wire/crypto-threads.js";
import { Fields } from "../../dist/wire/fields.js";
import { openOffThread, sealOffThread, THREAD_CIPHER_BYTES } from "../../dist/wire/off-thread.js";
import { PROJECT_DIR, run } from "../support/index.js";

const nonce = randomBytes(32);

for (const cipher of ["aes-192-cbc-hmac-sha256", "aes-256-gcm-sha384"]) {
  t.test(`a thread seals and opens as the main thread does: ${cipher}`, async (t) => {
    const key = new Crypticle(newKeyString(cipher));
    const message = pack(randomBytes(THREAD_CIPHER_BYTES + 7));
    const sealed = async (reply) => key.open(Buffer.concat(await sealOffThread(key, reply, nonce)), nonce);

    const cached = new Raw(Buffer.from(message));
    t.ok((await sealed(cached)).equals(message));
    t.ok(cached.bytes.equals(message), "a reply that may be in a cache keeps its bytes");
    const released = [];
    t.ok(
      (await sealed(new PooledRaw(Buffer.from(message), (memory) => released.push(memory.byteLength)))).equals(message),
    );
    t.same(released, [message.length], "a pooled buffer comes back");

    t.ok((await openOffThread(key, key.seal(message))).equals(message));
    const altered = key.seal(message);
    altered[altered.length >> 1] ^= 1;
    t.equal(await openOffThread(key, altered), undefined);
    t.equal(await openOffThread(new Crypticle(newKeyString(cipher)), key.seal(message)), undefined);
  });
}

t.test("threads start on need up to their limit, and each task gets its own answer or failure", async (t) => {
  const key = new Crypticle(newKeyString());
  const open = (threads, number) => threads.run("open", key.keyString, key.seal(Buffer.of(number)));
  const quiet = new CryptoThreads({ maxThreads: 2, tasksPerThread: 2, allowanceMs: 60_000 });
  t.same([...(await open(quiet, 7))], [7]);
  t.equal(quiet.size, 0);

  const threads = new CryptoThreads({ maxThreads: 2, tasksPerThread: 2, allowanceMs: 0 });
  const failure = t.rejects(threads.run("sign", "no key", "text", "PKCS1v15-SHA224"), /sign failed on a crypto thread/);
  const numbers = Array.from({ length: 50 }, (_, number) => number);
  t.same(
    (await Promise.all(numbers.map((number) => open(threads, number)))).map(([first]) => first),
    numbers,
  );
  t.equal(threads.size, 2);
  await failure;
});

t.test("a reply that many ask for at once is copied for only a few at a time", async (t) => {
  const [key, bytes] = [new Crypticle(newKeyString()), pack(randomBytes(THREAD_CIPHER_BYTES))];
  let copies = 0;
  const reply = {
    get bytes() {
      copies++;
      return bytes;
    },
  };
  const sealed = Array.from({ length: 40 }, () => sealOffThread(key, reply, nonce));
  await Promise.race(sealed);
  t.ok(copies < 20, `${copies} copies by the first answer`);
  for (const parts of await Promise.all(sealed)) t.ok(key.open(Buffer.concat(parts), nonce).equals(bytes));
});

t.test("with no descriptor left for a thread, a large request is opened all the same", async (t) => {
  const source = `
    import { openSync } from "node:fs";
    import { Crypticle, newKeyString } from "./dist/wire/crypticle.js";
    import { openOffThread } from "./dist/wire/off-thread.js";
    const [key, { stdout }] = [new Crypticle(newKeyString()), process];
    try {
      for (let count = 0; count < 1000; count++) openSync("/dev/null");
    } catch (error) {
      stdout.write(error.code + " " + (await openOffThread(key, key.seal(Buffer.alloc(500_000)))).length);
    }`;
  const args = ["--nofile=200", process.execPath, "--input-type=module", "--eval", source];
  t.match(await run("prlimit", args, { cwd: PROJECT_DIR }), { code: 0, stdout: "EMFILE 500000" });
});

t.test("a large request is refused if its key was replaced while a thread opened it", async (t) => {
  const [key, next] = [new Crypticle(newKeyString()), new Crypticle(newKeyString())];
  const envelope = Fields.parse(pack({ enc: "aes", load: key.seal(pack(randomBytes(THREAD_CIPHER_BYTES))) }));
  const { open } = await openLarge(envelope, [key]);
  t.equal(open([next, key]).crypticle, key);
  t.equal(open([next]), undefined);
});
