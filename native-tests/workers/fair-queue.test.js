import t from "tap";
import { FairQueue } from "../../dist/workers/fair-queue.js";

const item = (name, bytes = 1) => ({ name, caller: name[0], request: Buffer.alloc(bytes) });

t.test("callers are served round-robin, each in its own order", async (t) => {
  const queue = new FairQueue({ items: 10, itemsPerCaller: 10, bytes: 10 });
  for (const name of ["a1", "a2", "a3", "b1", "c1", "b2"]) queue.add(item(name));
  t.equal(queue.peek((caller) => caller !== "a").name, "b1", "a caller that must wait holds up no other");
  const order = [];
  for (let next = queue.peek(); next; next = queue.peek()) if (queue.remove(next)) order.push(next.name);
  t.strictSame(order, ["a1", "b1", "c1", "a2", "b2", "a3"]);
});

t.test("the queue is bounded in items, items of one caller, and bytes", async (t) => {
  const queue = new FairQueue({ items: 3, itemsPerCaller: 2, bytes: 100 });
  const added = ["a1", "a2", "a3", "b1", "c1"].map((name) => queue.add(item(name)));
  t.strictSame(added, [true, true, false, true, false]);
  while (queue.size > 0) queue.remove(queue.peek());
  t.strictSame([queue.add(item("a4", 100)), queue.add(item("b2"))], [true, false]);
});
