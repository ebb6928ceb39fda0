import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { createSite, eventually, NEWEST, saltProgram, withoutSalt } from "../support/index.js";
import { prepareMinion } from "../support/real-minion.js";

t.test("a real salt-syndic relays a ping between two Brine masters", { skip: withoutSalt }, async (t) => {
  const upper = await createSite(t, { order_masters: true, brine: { syndics: ["relay"] } });
  const lower = await createSite(t, {
    syndic_master: "127.0.0.1",
    syndic_master_port: upper.ports.request,
    syndic_event_forward_timeout: 0.1,
  });
  // A syndic reads the master's and the minion's file of one folder.
  const config = { root_dir: lower.dir, grains_cache: false };
  const relay = await prepareMinion(lower, "relay", { accept: false, config });
  upper.acceptKey("relay", relay.publicKey);
  lower.write("etc/minion", readFileSync(join(relay.dir, "minion")));
  await Promise.all([upper.startBrine(), lower.startBrine({ salt: NEWEST })]);
  await lower.startSimulated("leaf");
  const stranger = await upper.startSimulated("stranger");
  const bus = await upper.listen();
  lower.spawn(saltProgram(NEWEST, "salt-syndic"), ["-c", lower.configDir, "-l", "info"]);
  await bus.waitFor("salt/syndic/relay/start", { timeoutMs: 180_000 });

  // The syndic announces itself a moment before it subscribes.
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
