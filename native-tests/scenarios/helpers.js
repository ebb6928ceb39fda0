import { NamedSubscriber } from "../../dist/transport/named-subscriber.js";
import { WITH_FAULTS } from "../publish/rig.js";
import { eventually, signal } from "../support/index.js";

/** Publishes a job, by default a ping, and waits until each of these simulated minions has returned it. */
export async function answeredBy(site, minions, job) {
  const { jid } = await site.publish(job);
  const silent = () => minions.filter(({ returned }) => !returned.includes(jid)).map(({ id }) => id);
  await eventually(() => silent().length === 0, { what: "every return", intervalMs: 20 }).catch((cause) => {
    throw new Error(`no return from ${silent().join(", ")}`, { cause });
  });
  return jid;
}

/** Starts a master whose publish daemon `breakPort` can keep from running. */
export function startBreakable(site) {
  return site.startBrine({ env: { ...WITH_FAULTS, BRINE_TEST_REFUSE_WHILE: site.path("broken") } });
}

/** No job leaves the master until the site's file `broken` is removed. */
export async function breakPort(site) {
  site.write("broken", "");
  signal(site.master.descendants(/publish-daemon/)[0], "SIGKILL");
  await eventually(async () => (await site.metric("brine_publish_holding")) === 1);
}

export async function status(site) {
  return (await site.run("brine-master", ["status", "--json"])).json;
}

/** The messages of a master's warnings and errors, but for the one that every new site starts with. */
export function complaints(master) {
  return master.log
    .filter(({ level }) => level !== "info")
    .map(({ msg }) => msg)
    .filter((msg) => msg !== "made a new master key pair");
}

/** Counts the beacons of the publish port. It has a name, or the master would take it for any absent minion. */
export function countBeacons(site) {
  const counts = { beacons: 0 };
  const socket = new NamedSubscriber("counter", { linger: 0, reconnectInterval: 50 });
  socket.subscribe();
  socket.connect(`tcp://127.0.0.1:${site.ports.publish}`);
  site.onClose(() => socket.close());
  void (async () => {
    for await (const [frame] of socket) if (frame.subarray(0, 12).includes("brine")) counts.beacons += 1;
  })();
  return counts;
}
