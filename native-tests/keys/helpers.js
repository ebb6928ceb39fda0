import { Subscriber } from "zeromq";
import { Fields } from "../../dist/wire/fields.js";
import { brineProgram, eventually, run, runOrThrow } from "../support/index.js";

export async function answeredBy(site, minions) {
  const { jid } = await site.publish({ tgt: minions.map(({ id }) => id), tgt_type: "list" });
  await eventually(() => minions.every(({ returned }) => returned.includes(jid)), { what: "every return" });
  return jid;
}

export function unready(site, path) {
  const namesPath = async () => {
    const { status, body } = await site.health("/readyz");
    return status === 503 && body.includes(path) && body;
  };
  return eventually(namesPath, { what: `/readyz to name ${path}` });
}

export const rotations = (...sites) =>
  sites.flatMap(({ master }) => master.log).filter(({ msg }) => msg === "rotated the AES key").length;

/** Collects the sealed jobs that leave a publish port, as a minion that has been removed still can. */
export async function recordJobs(site) {
  const before = await site.metric("brine_subscribers");
  const socket = new Subscriber({ linger: 0 });
  site.onClose(() => socket.close());
  socket.subscribe();
  socket.connect(`tcp://${site.host}:${site.ports.publish}`);
  const sealed = [];
  void (async () => {
    for await (const [message] of socket) {
      const envelope = Fields.parse(message);
      if (envelope?.text("enc") === "aes") sealed.push(envelope.bytes("load"));
    }
  })();
  await eventually(async () => (await site.metric("brine_subscribers")) > before);
  return sealed;
}

/** Runs programs among the mounts of a master that was started under `unshare -m`. */
export function inMountsOf(site) {
  const enter = () => ["-m", "-t", String(site.master.pid)];
  return {
    sh: (script) => runOrThrow("nsenter", [...enter(), "sh", "-ec", `cd ${site.dir}; ${script}`]),
    run: (name, args) =>
      run("nsenter", [...enter(), ...brineProgram(name), "-c", site.configDir, ...args], {
        env: { BRINE_SALT_PYTHON: "none" },
      }),
  };
}
