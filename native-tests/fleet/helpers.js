import { stateResults } from "../../harness/state-results.js";
import { eventually } from "../support/index.js";

/** The rows of `brine-fleet --out=json`, by id. */
export async function rows(site, ...args) {
  const { json, stderr } = await site.run("brine-fleet", ["--out=json", ...args]);
  if (!json) throw new Error(`brine-fleet failed: ${stderr}`);
  return new Map(json.minions.map((row) => [row.id, row]));
}

export const ids = async (site, ...args) => [...(await rows(site, ...args)).keys()];

export function rowWhen(site, id, holds) {
  const attempt = async () => [(await rows(site, "--history", "-L", `${id},`)).get(id)].find(holds);
  return eventually(attempt, { what: `${id} to pass ${holds}` });
}

/** Sends a return as `salt-call` does. `states` is a list for `stateResults`, unless `fields` has its own `return`. */
export function report(minion, states, fields = {}) {
  const retcode = states.some(({ result }) => result === false) ? 2 : 0;
  const load = { cmd: "_return", jid: "req", fun: "state.apply", fun_args: [], return: stateResults(states), retcode };
  return minion.ask({ ...load, ...fields });
}

export async function serve(site) {
  const program = site.start("brine-fleet", ["serve"]);
  const [url] = await program.waitForOutput(/http:\S+(?=\n)/);
  return { program, url };
}
