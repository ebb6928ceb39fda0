import t from "tap";

export { configText } from "../../harness/config-text.js";
export { eventually, eventuallyPasses } from "../../harness/eventually.js";
export { newKeyPair, sharedKeyPair } from "../../harness/key-pairs.js";
export { freePort } from "../../harness/ports.js";
export { commandLine, isAlive, processTree, signal } from "../../harness/process-tree.js";
export { Program, run, runOrThrow } from "../../harness/processes.js";
export { startProxy } from "../../harness/proxy.js";
export { runPython } from "../../harness/python.js";
export { brineProgram, NEWEST, PROJECT_DIR, RELEASES, saltProgram, withoutSalt } from "../../harness/salt-releases.js";
export { createSite, tempDir } from "../../harness/site.js";

// Node reads these certificates at each start, which triples its cost. Only the package's install needs them.
if (process.env.NODE_EXTRA_CA_CERTS) process.env.BRINE_TEST_CA_CERTS = process.env.NODE_EXTRA_CA_CERTS;
delete process.env.NODE_EXTRA_CA_CERTS;

// Debian keeps haproxy, nft and nats-server here.
process.env.PATH += ":/usr/sbin";

// tap allows a file 30 s, which real Salt on a busy machine can spend on starting.
t.setTimeout(600_000);
