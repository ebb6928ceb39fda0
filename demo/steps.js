import assert from "node:assert/strict";
import { configText } from "../harness/config-text.js";
import { brineProgram } from "../harness/salt-releases.js";

export const say = (text) => console.log(`\n# ${text}`);

/** Runs one of Brine's commands, and shows it as a terminal would. */
export async function show(site, name, ...args) {
  console.log(`$ ${name} ${args.map((arg) => (arg.includes("*") ? `'${arg}'` : arg)).join(" ")}`);
  const { code, stdout, stderr } = await site.run(name, args);
  process.stdout.write(stderr + stdout);
  assert.equal(code, 0, `${name} failed`);
}

function startMinion(site, id, config) {
  const text = configText({ id, master_port: site.ports.request, acceptance_wait_time: 0.3, ...config });
  site.write(`${id}/minion`, text);
  const [node, script] = brineProgram("brine-minion");
  return site.spawn(node, [script, "-c", site.path(id)], { name: id });
}

/** Starts minions that connect to the ports of one site, and accepts their keys on another, or the same. */
export async function enrol(ids, { through, acceptOn, configs = {} }) {
  const minions = ids.map((id) => startMinion(through, id, configs[id]));
  await Promise.all(minions.map((minion) => minion.waitForOutput(/waiting for the master to accept/)));
  say("Three minions have asked to join. Accept their keys.");
  await show(acceptOn, "brine-key", "--accept-all", "--yes");
  await Promise.all(minions.map((minion) => minion.waitForOutput(/is ready/)));
}
