import { createHash, randomBytes } from "node:crypto";
import { readdirSync } from "node:fs";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { JobCacheReader } from "../../dist/jobs/cache-reader.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Fields } from "../../dist/wire/fields.js";
import { createSite } from "../support/index.js";

const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

t.test("a master that has its threads at work", async (t) => {
  const site = await createSite(t, { minimum_auth_version: 2 });
  const content = randomBytes(2_500_000);
  site.write("files/large", content);
  const master = await site.startBrine();
  const threads = () => readdirSync(`/proc/${master.pid}/task`).length;
  const threadsAtRest = threads();
  const crowd = await site.startCrowd(100, (number) => ({ subscribe: false, protocol: 2 + (number % 2) }));
  const some = crowd.slice(0, 6);

  await t.test("signs a crowd in, each with keys that work", async (t) => {
    t.ok(threads() > threadsAtRest);
    const replies = await Promise.all(crowd.map((minion) => minion.ask({ cmd: "_file_envs" })));
    t.same(
      replies,
      crowd.map(() => ["base"]),
    );
  });

  await t.test("gives each minion its own chunks of a large file", async (t) => {
    const fetch = async ({ session }) => {
      const chunks = [];
      for (let loc = 0; loc < content.length; loc += chunks.at(-1).length) {
        const reply = await session.request({ cmd: "_serve_file", path: "large", saltenv: "base", loc });
        chunks.push(Fields.parse(reply).bytes("data"));
      }
      return digest(Buffer.concat(chunks));
    };
    t.same(
      await Promise.all(some.map(fetch)),
      some.map(() => digest(content)),
    );
  });

  await t.test("takes large returns whole, and refuses one that was altered", async (t) => {
    const bus = await site.listen();
    const load = ({ id }) => ({ cmd: "_return", jid: "large", fun: "cmd.run", retcode: 3, return: id.repeat(200_000) });
    await Promise.all(some.map((minion) => minion.ask(load(minion))));
    for (const minion of some) {
      const event = await bus.waitFor(`salt/job/large/ret/${minion.id}`);
      t.ok(event.data.return === load(minion).return, minion.id);
    }
    const stored = new JobCacheReader(loadConfig(site.configDir)).returns("large");
    t.same(
      some.map(({ id }) => [digest(stored.get(id).get("return")), stored.get(id).get("retcode")]),
      some.map((minion) => [digest(load(minion).return), 3]),
    );
    const { session } = some[0];
    const envelope = session.envelope(load(some[0]));
    envelope.load[100_000] ^= 1;
    t.equal(unpack(await session.socket.exchange(pack(envelope), 60_000)), "bad load");
  });
});
