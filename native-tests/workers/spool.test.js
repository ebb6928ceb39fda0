import { readdirSync, readlinkSync, statSync } from "node:fs";
import t from "tap";
import { Spool } from "../../dist/events/spool.js";
import { unlessMissing } from "../../dist/util/errors.js";

const MIB = 1024 * 1024;

/** The spool's files have no names, so they show only among the descriptors. */
const diskBytes = () =>
  readdirSync("/proc/self/fd")
    .map((name) => `/proc/self/fd/${name}`)
    .filter((path) => unlessMissing(() => readlinkSync(path))?.includes("event-spool"))
    .reduce((sum, path) => sum + statSync(path).size, 0);

t.test("a few small events that wait do not keep finished ones on disk", async (t) => {
  const spool = new Spool(t.testdir(), { warn: (_, message) => t.fail(message) });
  spool.put(Buffer.alloc(32 * MIB));
  const texts = Array.from({ length: 8 }, (_, n) => `event ${n}`);
  const waiting = texts.map((text) => {
    const entry = spool.put(Buffer.from(text));
    spool.release(spool.put(Buffer.alloc(16 * MIB)));
    return entry;
  });
  t.ok(diskBytes() > 0 && diskBytes() < 33 * MIB, `${diskBytes()} bytes on disk`);
  t.same(
    waiting.map((entry) => spool.read(entry).toString()),
    texts,
  );
  for (const entry of waiting) spool.release(entry);
  t.equal(diskBytes(), 0);
});
