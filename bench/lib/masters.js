import { copyFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { installSalt } from "../../harness/install-salt.js";
import { sharedKeyPair } from "../../harness/key-pairs.js";
import { NEWEST } from "../../harness/salt-releases.js";
import { createSite, tempDir } from "../../harness/site.js";

// Node would read these certificates at each start, which is no cost of Brine's on a host without the variable.
delete process.env.NODE_EXTRA_CA_CERTS;

/** Salt's `worker_threads`. */
const DEFAULT_WORKERS = 5;

let ownNode;

/** PSS divides shared pages among their users, so Brine must not share its binary with the generator. */
function nodeOfItsOwn() {
  if (ownNode === undefined) {
    ownNode = join(tempDir(), "node");
    copyFileSync(process.execPath, ownNode);
  }
  return ownNode;
}

/** A site with Salt's default options and an existing master key. */
export async function benchSite(options = {}) {
  const site = await createSite(undefined, { worker_threads: undefined, log_level: undefined, ...options });
  const { privateKey, publicKey } = await sharedKeyPair();
  site.write("pki/master.pem", privateKey, { mode: 0o400 });
  site.write("pki/master.pub", publicKey);
  return site;
}

/** Options for `site.startBrine`. With `profileDir`, the master writes a CPU profile there when it stops. */
export function brineOptions({ withSalt = false, profileDir } = {}) {
  const nodeArgs = profileDir === undefined ? [] : ["--cpu-prof", `--cpu-prof-dir=${resolve(profileDir)}`];
  return { node: nodeOfItsOwn(), nodeArgs, salt: withSalt ? NEWEST : undefined };
}

/** The two masters, each with its own command-line client. Brine has the same Salt at hand for its workers. */
export async function contenders({ profileDir }) {
  await installSalt({ report: console.error });
  return {
    stock: {
      title: `Salt ${NEWEST}`,
      launch: (site) => site.startStock(NEWEST, { wait: false }),
      runClient: (site, args) => site.runStock(NEWEST, "salt", args),
    },
    brine: {
      title: "Brine",
      launch: (site) => site.startBrine({ ...brineOptions({ withSalt: true, profileDir }), wait: false }),
      runClient: (site, args) => site.run("brine", args),
      hasAllWorkers: async (site) => (await site.metric("brine_workers")) >= DEFAULT_WORKERS,
    },
  };
}

/** The faults for which a Brine master's watchdog has replaced its publish daemon. */
export function publisherFaults(master) {
  return master.log.filter((record) => "fault" in record).map(({ fault }) => fault);
}
