import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { FairScheduler } from "../../dist/requests/fair-scheduler.js";

function spin(ms) {
  for (const until = performance.now() + ms; performance.now() < until; );
}

t.test("a burst of work keeps its order, lets the loop turn, and passes on failures", async (t) => {
  const scheduler = new FairScheduler();
  const order = [];
  const work = (n) => () => {
    spin(2);
    order.push(n);
    if (n === 30) throw new Error("thirty");
    return n;
  };
  setImmediate(() => order.push("turn"));
  t.equal(scheduler.run("a", 0, work(0)), 0, "the first is done at once, with no promise");
  const outcomes = await Promise.allSettled(Array.from({ length: 40 }, (_, n) => scheduler.run("a", 0, work(n + 1))));
  t.ok(order.indexOf("turn") < 5);
  t.same(
    order.filter((n) => n !== "turn"),
    Array.from({ length: 41 }, (_, n) => n),
  );
  t.match(outcomes[29], { status: "rejected", reason: { message: "thirty" } });
  t.equal(outcomes[39].value, 40);
});

t.test("accounts share the time, not the number of turns, and pay for what follows their awaits", async (t) => {
  const scheduler = new FairScheduler();
  const order = [];
  const costly = async () => {
    await null;
    spin(100);
    order.push("costly");
  };
  const cheap = () => {
    spin(0.5);
    order.push("cheap");
  };
  await Promise.all([
    ...Array.from({ length: 6 }, () => scheduler.run("greedy", 0, costly)),
    ...Array.from({ length: 6 }, () => scheduler.run("modest", 0, cheap)),
  ]);
  t.same([order[0], ...order.slice(-2)], ["costly", "costly", "costly"]);
  t.same([scheduler.length, scheduler.waitingBytes("greedy")], [0, 0]);
});

t.test("a long list lets other accounts in, and ends before its own account's next work", async (t) => {
  const scheduler = new FairScheduler();
  const order = [];
  const visit = (n) => order.push(n) && spin(1);
  const numbers = Array.from({ length: 20 }, (_, n) => n);
  await Promise.all([
    scheduler.run("a", 0, () => scheduler.each("a", numbers, visit)),
    scheduler.run("a", 0, () => order.push("next")),
    scheduler.run("b", 0, () => order.push("other")),
  ]);
  t.ok(order.indexOf("other") < order.indexOf(19));
  t.same(
    order.filter((entry) => entry !== "other"),
    [...numbers, "next"],
  );
});

t.test("a costly account rests for as long as connections come in, within a bound", async (t) => {
  const scheduler = new FairScheduler();
  const startedAt = [];
  const costly = () => startedAt.push(performance.now()) && spin(100);
  const all = Promise.all([scheduler.run("greedy", 0, costly), scheduler.run("greedy", 0, costly)]);
  while (startedAt.length < 2) {
    scheduler.noteConnection();
    await nextTurn();
  }
  await all;
  t.ok(startedAt[1] - startedAt[0] >= 600);
});
