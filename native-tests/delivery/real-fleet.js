// Each job appends its minion's id to a file, so the file says how often it ran, whatever the master believes.
import { readFileSync } from "node:fs";
import { startProxiedFleet } from "../../harness/proxied-fleet.js";
import { NEWEST } from "../support/index.js";

export const CUT_MS = 2000;

/** Stock `salt` sends no deadline, and a slow host can take longer than the default to restart the master. */
export const PATIENT = { timeout: 90, brine: { publish: { hold_seconds: 90, absent_seconds: 600 } } };

export const jidIn = ({ stdout }) => stdout.match(/\d{20}/)[0];

/** Starts Brine and a minion of each release, and gives the ways to send them jobs and to count the runs. */
export async function startRealFleet(site, minionOptions) {
  await site.startBrine();
  const fleet = await startProxiedFleet(site, minionOptions);
  const ids = fleet.map(({ id }) => id).sort();
  const each = (action) => Promise.all(fleet.map(action));
  const cutLinks = () => each(({ link }) => link.disconnect());
  const restoreLinks = () => each(({ link }) => link.restore());

  const append = (name, then = ":") => ["cmd.shell", `echo $MINION >> ${site.write(name, "")}; ${then}`];
  const ranOn = (name) => readFileSync(site.path(name), "utf8").split("\n").filter(Boolean).sort();
  const statesOf = async (jid) => {
    const { json } = await site.run("brine-run", ["jobs.delivery", jid, "--out=json"]);
    return ids.map((id) => json[id].state);
  };

  /** Resolves once the master has accepted the command's job, which then goes on. */
  async function launch(command, name, args = [], from = site) {
    const bus = await from.listen();
    const ended = command(["m*", ...append(name), ...args]);
    await bus.waitFor(({ tag, data }) => tag.endsWith("/new") && String(data.arg).includes(site.path(name)));
    bus.close();
    return { name, ended };
  }
  const brine = (args) => site.run("brine", args);
  const salt = (args) => site.runStock(NEWEST, "salt", args);
  const launchBoth = (name, args) =>
    Promise.all([launch(brine, `${name}.brine`, args), launch(salt, `${name}.salt`, args)]);

  /** A minion starts its jobs in order, so one that was sent late or again has been started before this one. */
  async function settle() {
    const { code, stderr } = await brine(["m*", "cmd.shell", "sleep 0.3"]);
    if (code !== 0) throw new Error(`the fleet does not answer: ${stderr}`);
  }
  async function ranOnce(t, jobs) {
    for (const { name, ended } of jobs) t.match(await ended, { code: 0 }, `${name} hears from all`);
    await settle();
    for (const { name } of jobs) t.same(ranOn(name), ids, `${name} ran once on each`);
  }
  await settle();
  return {
    ...{ fleet, ids, each, cutLinks, restoreLinks },
    ...{ brine, salt, append, launch, launchBoth },
    ...{ settle, ranOn, ranOnce, statesOf },
  };
}
