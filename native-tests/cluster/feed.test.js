import t from "tap";
import { msgpack } from "../../dist/cluster/nats/messages.js";
import { Feed } from "../../dist/cluster/replication/feed.js";
import { Condition } from "../../dist/util/condition.js";
import { tempDir } from "../support/index.js";
import { Connection, Nats } from "./simulation/nats.js";
import { Process, Timeline } from "./simulation/time.js";

t.test("a member that is behind in reading the feed writes one batch a second, until it has caught up", async (t) => {
  const [timeline, end, reader] = [new Timeline(), new AbortController(), new Condition()];
  t.teardown(() => end.abort());
  const [nats, clock] = [new Nats(timeline, () => 0.1), new Process(timeline, { rate: 1 })];
  let isReading = false;
  const feed = new Feed(nats.open("feed"), {
    ...{ store: new Connection(nats, clock), clock, ended: end.signal, codec: msgpack, log: console, boot: "boot" },
    config: { salt: { cachedir: tempDir(t) } },
    vault: { seal: (plain) => plain, open: (blob) => blob },
    // Each batch waits for the keys that its writer had.
    state: { cursor: 0, known: 0, reach: () => reader.until(() => isReading) },
    outbox: { isEmpty: true, peek: () => ({ parcels: [], shared() {} }) },
    handover: { report() {}, receive() {} },
    members: () => ({ all: [] }),
  });
  const writtenAfter = (ms) => timeline.pass(ms, () => {}).then(() => nats.open("feed").lastSeq);
  await feed.open();
  feed.start();
  for (let batches = 0; batches < 60; batches++) feed.send("fills a batch", 1024 * 1024);
  feed.noteMembersKnown();

  t.equal(await writtenAfter(500), 17, "16 beyond the one that it is reading");
  t.equal(await writtenAfter(3000), 20);
  isReading = true;
  reader.notify();
  t.equal(await writtenAfter(400), 60);
});
