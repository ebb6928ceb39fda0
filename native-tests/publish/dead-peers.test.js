// Runs itself again in a network of its own, where a subscriber's packets can really be lost.
import { fileURLToPath } from "node:url";
import t from "tap";
import { OWN_NETWORK, withoutNamespaces } from "../health/helpers.js";
import { eventually, run, runOrThrow } from "../support/index.js";
import { startRig, subscribeDeaf } from "./rig.js";

async function losePackets(t) {
  const rig = await startRig(t, { zmq_heartbeat_ivl: 300, zmq_heartbeat_timeout: 1500 });
  await rig.subscribe({ id: "alive" });
  const { socket } = await subscribeDeaf(rig, "dead");
  const rule = `tcp dport ${socket.localPort} drop`;
  await runOrThrow("nft", [`table ip cut { chain in { type filter hook input priority 0; ${rule}; }; }`]);
  await eventually(() => rig.departures.length > 0);
  t.match(rig.departures, [{ subscriber: { id: "dead" }, reason: "timeout" }]);
  t.equal(rig.publisher.subscriberCount, 1);

  await runOrThrow("nft", ["flush ruleset"]);
  socket.resume();
  t.ok(await eventually(() => socket.closed), "it learns of the close when its link is back");
}

if (process.argv[2] === "inside") {
  // In a subtest, since tap ends a root test that has a teardown at its first pause after an assertion.
  t.test("inside", losePackets);
} else {
  t.test("an idle subscriber whose packets are lost is closed", { skip: withoutNamespaces }, async (t) => {
    const [command, ...args] = [...OWN_NETWORK, process.execPath, fileURLToPath(import.meta.url), "inside"];
    const { code, stdout } = await run(command, args, { env: { PATH: `${process.env.PATH}:/usr/sbin` } });
    t.equal(code, 0, code === 0 ? "in its own network" : stdout);
  });
}
