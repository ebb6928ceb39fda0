import t from "tap";
import { retryWhileHeld } from "../../dist/transport/bind/retry.js";

const CONFIG = { brine: { workers: { stop_seconds: 30 } } };

/** Each try comes at the second that its step names, and finds that kind of holder. Gives the second of the refusal. */
async function refusedAt(t, steps) {
  let seconds = 0;
  const clock = t.capture(performance, "now", () => seconds * 1000);
  const attempt = async () => {
    const [at, kind] = steps.shift();
    seconds = at;
    return kind && { kind, error: Object.assign(new Error("held"), { at }) };
  };
  return retryWhileHeld(attempt, CONFIG, { warn() {} })
    .catch(({ at }) => at)
    .finally(clock.restore);
}

t.test("a start waits for a master that is stopping for as long as a stop may take", async (t) => {
  const holding = (kind, ...seconds) => seconds.map((at) => [at, kind]);
  t.equal(await refusedAt(t, holding("master", 0, 2.9, 3, 4)), 3, "one that runs on gets 3 s");
  t.equal(await refusedAt(t, holding("stopping-master", 0, 3, 70.9, 71, 72)), 71);
  const lastMoments = [...holding("stopping-master", 0), ...holding("hidden", 60), [70]];
  t.equal(await refusedAt(t, lastMoments), undefined, "also once it can no longer be identified");
});
