import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { Lobby } from "../../dist/transport/request/lobby.js";
import { eventually } from "../support/index.js";

function start() {
  const [lobby, greeted] = [new Lobby(), []];
  return { greeted, add: (name, isFromThisHost) => lobby.add({ greet: () => greeted.push(name) }, isFromThisHost) };
}

t.test("a caller on this host is greeted before a fleet that came earlier, and the fleet in its order", async (t) => {
  const { greeted, add } = start();
  const fleet = Array.from({ length: 1000 }, (_, number) => number);
  for (const number of fleet) add(number, false);
  add("caller", true);
  await eventually(() => greeted.length > fleet.length);
  t.strictSame(greeted, ["caller", ...fleet]);
  add("later", false);
  t.ok(await eventually(() => greeted.includes("later")));
});

t.test("connections that never stop coming do not stop the greetings", async (t) => {
  const { greeted, add } = start();
  for (let number = 0; greeted.length === 0 && number < 1e6; number++) {
    add(number, false);
    await nextTurn();
  }
  t.equal(greeted[0], 0);
});

t.test("past its bound, each new connection has the oldest greeted at once", async (t) => {
  for (const isFromThisHost of [false, true]) {
    const { greeted, add } = start();
    for (let number = 0; number < 16_003; number++) add(number, isFromThisHost);
    t.strictSame(greeted, [0, 1, 2]);
  }
});
