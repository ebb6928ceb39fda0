import t from "tap";
import { Turns } from "../../dist/master/turns.js";

function spin(ms) {
  for (const until = performance.now() + ms; performance.now() < until; );
}

t.test("a burst of work keeps its order, lets the loop turn, and passes on failures", async (t) => {
  const turns = new Turns();
  const order = [];
  const work = (n) => () => {
    spin(2);
    order.push(n);
    if (n === 30) throw new Error("thirty");
    return n;
  };
  setImmediate(() => order.push("turn"));
  t.equal(turns.run(work(0)), 0, "the first is done at once, with no promise");
  const outcomes = await Promise.allSettled(Array.from({ length: 40 }, (_, n) => turns.run(work(n + 1))));
  t.ok(order.indexOf("turn") < 5);
  t.same(
    order.filter((n) => n !== "turn"),
    Array.from({ length: 41 }, (_, n) => n),
  );
  t.match(outcomes[29], { status: "rejected", reason: { message: "thirty" } });
  t.equal(outcomes[39].value, 40);
});
