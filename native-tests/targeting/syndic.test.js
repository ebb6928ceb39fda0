import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { createSite, eventually, saltProgram, withoutSalt } from "../support/index.js";
import { prepareMinion } from "../support/real-minion.js";

/** With no salt-minion beside it, the syndic of 3008.6 is slow to start, also between stock masters. */
const RELEASE = "3007";

t.test("a real salt-syndic relays a ping between two Brine masters", { skip: withoutSalt }, async (t) => {
  const upper = await createSite(t, { order_masters: true, brine: { syndics: ["relay"] } });
  const lower = await createSite(t, {
    syndic_master: "127.0.0.1",
    syndic_master_port: upper.ports.request,
    syndic_event_forward_timeout: 0.1,
  });
  // A syndic reads the master's and the minion's file of one folder.
  const config = { root_dir: lower.dir, grains_cache: false, publish_port: upper.ports.publish };
  const relay = await prepareMinion(lower, "relay", { accept: false, config });
  upper.acceptKey("relay", relay.publicKey);
  lower.write("etc/minion", readFileSync(join(relay.dir, "minion")));
  await Promise.all([upper.startBrine(), lower.startBrine({ salt: RELEASE })]);
  await lower.startSimulated("leaf");
  const stranger = await upper.startSimulated("stranger");
  const bus = await upper.listen();
  lower.spawn(saltProgram(RELEASE, "salt-syndic"), ["-c", lower.configDir, "-l", "info"]);
  await eventually(async () => (await upper.metric("brine_subscribers")) === 2, { timeoutMs: 180_000 });

  // The syndic subscribes a moment before it relays.
  const relayed = await eventually(async () => {
    await upper.publish({ tgt: "leaf" });
    return bus.waitFor(/^salt\/job\/\d+\/ret\/leaf$/, { timeoutMs: 3000 });
  });
  t.match(relayed.data, { id: "leaf", fun: "test.ping", return: true });

  const forged = { jid: relayed.data.jid, fun: "test.ping", return: { forged: { return: true } } };
  t.equal(
    await stranger.ask({ cmd: "_syndic_return", load: [forged] }),
    false,
    "a minion that is no syndic is refused",
  );
  t.strictSame(bus.matching(/\/ret\/forged$/), []);
});
