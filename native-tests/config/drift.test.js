// Holds what `npm run drift` takes Brine to know against the real master, and shows that it finds what is new.
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { Subscriber } from "zeromq";
import { unpack } from "../../dist/wire/codec.js";
import { NEWEST_TESTED } from "../../dist/workers/installed-salt.js";
import { differences, leftovers, readSalt } from "../../scripts/drift/compare.js";
import * as known from "../../scripts/drift/known.js";
import {
  createSite,
  eventually,
  NEWEST,
  PROJECT_DIR,
  runOrThrow,
  saltProgram,
  tempDir,
  withoutSalt,
} from "../support/index.js";

const sources = known.brineSources();
const sorted = (names) => [...names].sort();

t.test("the listed fields of a publication are those of a running master", async (t) => {
  const site = await createSite(t, { order_masters: true });
  const minion = await site.createSimulated("web1");
  await site.startBrine();
  const subscriber = new Subscriber({ linger: 0, receiveTimeout: 1000 });
  site.onClose(() => subscriber.close());
  subscriber.connect(`tcp://${site.host}:${site.ports.publish}`);
  subscriber.subscribe();
  await minion.start();
  const kwargs = Object.fromEntries(known.PUBLICATION.load.map((name) => [name, "x"]));
  kwargs.auth_list = [];
  const envelope = await eventually(async () => {
    await site.publish({ kwargs, to: 5 });
    const received = unpack((await subscriber.receive())[0]);
    return received.has("sig") && received;
  });
  t.strictSame(sorted(envelope.keys()), sorted(known.PUBLICATION.envelope));
  const job = await eventually(() => minion.jobs[0]);
  t.strictSame(sorted(Object.keys(job)), sorted(known.PUBLICATION.load));
});

t.test("nothing that Brine does is listed as left out", async (t) => {
  t.strictSame(
    known.COMMANDS.filter((command) => command in known.UNSERVED_COMMANDS),
    [],
  );
  t.strictSame(
    known.tagsFired(sources).filter((tag) => tag in known.UNFIRED_TAGS),
    [],
  );
});

t.test("against real Salt", { skip: withoutSalt }, async (t) => {
  const salts = await Promise.all(NEWEST_TESTED.map((release) => readSalt(saltProgram(release, "python"))));
  const newest = salts.at(-1);
  const brine = known.brineKnowledge(sources);

  await t.test("the tested releases hold nothing that Brine does not know, and no reason is stale", async (t) => {
    for (const salt of salts) t.strictSame(differences(salt, brine), [], salt.install.version);
    t.strictSame(leftovers(salts, brine), []);
    for (const [command, unread] of Object.entries(known.UNREAD_FIELDS)) {
      const theirs = salts.flatMap((salt) => salt.commands[command] ?? []);
      t.strictSame(
        Object.keys(unread).filter((field) => !theirs.includes(field)),
        [],
        command,
      );
    }
    const tags = salts.flatMap((salt) => salt.tags);
    t.strictSame(
      Object.keys(known.UNFIRED_TAGS).filter((tag) => !tags.includes(tag)),
      [],
    );
  });

  await t.test("a Brine without the crypto options and `snapshot` is told of them", async (t) => {
    const crypto = ["encryption_algorithm", "key_type", "signing_algorithm", "symmetric_algorithm"];
    const older = known.brineKnowledge(
      new Map([...sources].map(([path, text]) => [path, text.replaceAll('"snapshot"', "")])),
    );
    t.strictSame(
      differences(newest, { ...older, isClassed: (name) => !crypto.includes(name) && brine.isClassed(name) }),
      [...crypto.map((name) => `option ${name}`), "field of _pillar: snapshot"],
    );
  });

  await t.test("each kind of change to Salt's master is found", async (t) => {
    const library = tempDir(t);
    cpSync(newest.install.library, library, {
      recursive: true,
      filter: (path) => !/__pycache__|\/(?:cloud|states)$/.test(path),
    });
    const change = (file, before, after) => {
      const path = join(library, file);
      writeFileSync(path, readFileSync(path, "utf8").replace(before, after));
    };
    change("master.py", '"verify_minion",', '"verify_minion", "_attest",');
    change("master.py", '"ret": clear_load["ret"],', '"ret": clear_load["ret"], "deadline": 1,');
    change("master.py", 'tagify("present", "presence")', 'tagify("absent", "presence")');
    change("fileserver/roots.py", 'load.get("gzip", None)', 'load.get("zstd", None)');
    change("modules/mine.py", '"cmd": "_mine_flush",', '"cmd": "_mine_flush", "keep": [],');
    const reader = join(PROJECT_DIR, "scripts/drift/read_master.py");
    const { json } = await runOrThrow(saltProgram(NEWEST, "python"), [reader, library]);
    const defaults = { ...newest.defaults, timeout: 9, failhard: true, transport: "tcp", pillar_cache: true };
    const next = { ...newest, ...json, defaults, options: [...newest.options, "gitfs_signed_only"] };
    t.strictSame(sorted(differences(next, brine)), [
      "command _attest",
      "default of failhard: true",
      "default of pillar_cache: true",
      "default of timeout: 9",
      'default of transport: "tcp"',
      "event tag salt/presence/absent",
      "field of _mine_flush: keep",
      "field of _serve_file: zstd",
      "field of a publication: deadline",
      "option gitfs_signed_only",
    ]);
  });
});
