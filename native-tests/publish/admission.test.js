import t from "tap";
import { eventually } from "../support/index.js";
import { SENT, startRig } from "./rig.js";

const rig = await startRig(t, { pub_hwm: 4 });
const { publisher, publication, send } = rig;
publisher.requireAdmission();

async function newcomer(id) {
  const received = await rig.subscribe({ id });
  return { received, subscribers: publisher.subscribersNamed(id) };
}

const steady = await newcomer("steady");
publisher.admit(steady);

/** What they have received since this was last called. */
async function heardBy(...readers) {
  await publisher.submit(publication("end", { to: readers.flatMap(({ subscribers }) => subscribers) }));
  await eventually(() => readers.every(({ received }) => received.includes("end")));
  return readers.map(({ received }) => received.splice(0).slice(0, -1));
}

t.test("a subscriber gets only what is addressed to it until it is admitted, and then all in order", async (t) => {
  const late = await newcomer("late");
  const to = late.subscribers;
  await send("before");
  await publisher.submit(publication("probe", { to }));

  const missed = Array.from({ length: 100 }, (_, n) => `missed ${n}`.padEnd(100_000));
  const sequences = [];
  publisher.admit({
    subscribers: to,
    missed: () => missed.map((text) => publication(text, { to })),
    beforeAdmit: (_, its) => sequences.push(its),
  });
  await publisher.submit(publication("after", { beforeWrite: (its) => sequences.push(its) > 0 }));
  t.ok(sequences[0] === to[0].admittedAfter && sequences[1] > sequences[0]);
  t.same(await heardBy(steady, late), [
    ["before", "after"],
    ["probe", ...missed.map((text) => text.slice(0, 20)), "after"],
  ]);
});

t.test("the last check can withdraw a publication, or narrow it", async (t) => {
  const other = await newcomer("other");
  const to = new Set([...steady.subscribers, ...other.subscribers]);
  const submit = (text, beforeWrite) => publisher.submit(publication(text, { to, beforeWrite }));
  const fail = () => {
    throw new Error("disk full");
  };
  t.match(await submit("withdrawn", () => false), { sent: false, reason: "withdrawn" });
  t.match(await submit("unrecorded", fail), { sent: false, reason: "failed", detail: "disk full" });
  t.same(await submit("narrowed", () => to.delete(other.subscribers[0])), SENT);
  t.same(await heardBy(steady, other), [["narrowed"], []]);
});

t.test("subscribers that catch up take turns with the queue, and miss nothing between the turns", async (t) => {
  const readers = [await newcomer("a"), await newcomer("b")];
  const order = [];
  const noted = (text, to) => publication(text, { to, beforeWrite: () => order.push(text) > 0 });
  publisher.pauseFor("the test is setting up");
  const sent = ["1", "2"].map((text) => publisher.submit(noted(text)));
  for (const { subscribers: to } of readers) {
    const broadcasts = () => ["0", ...order.filter((text) => text.length === 1)];
    publisher.admit({ subscribers: to, missed: () => broadcasts().map((text) => noted(`${text} again`, to)) });
  }
  publisher.pauseFor(undefined);
  await Promise.all(sent);
  t.same(await heardBy(steady, ...readers), [
    ["1", "2"],
    ["0 again", "1", "2"],
    ["0 again", "1 again", "2"],
  ]);
});
