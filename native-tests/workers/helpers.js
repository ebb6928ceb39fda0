import { readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { toPlain } from "../../dist/python-compat/value.js";
import { eventually } from "../support/index.js";

export const PASSWORD = "correct horse battery";

/** Lets `permissions`' users log in with PASSWORD. */
export function logins(permissions) {
  return { sharedsecret: PASSWORD, external_auth: { sharedsecret: permissions } };
}

export function rootKey(site) {
  return readFileSync(join(site.cacheDir, `.${userInfo().username}_key`), "utf8");
}

export function publish(site, tgt, fun, arg = [], credentials = { key: rootKey(site) }) {
  const load = { cmd: "publish", tgt, tgt_type: "glob", fun, arg, ret: "", jid: "", user: "root", key: "" };
  return site.clearRequest({ ...load, ...credentials });
}

/** Runs a function on one minion, and resolves with what it returned. */
export async function runOn(site, bus, id, fun, ...arg) {
  const { load } = await publish(site, id, fun, arg);
  return (await bus.waitFor(`salt/job/${load.jid}/ret/${id}`)).data.return;
}

export async function pillarOf(minion, load) {
  return toPlain(await minion.pillar(load));
}

/** In a cluster, events are lost while no member is the leader, so this fires probes until one is answered. */
export const PROBE_REACTION = "probe: {runner.event.send: [{args: [{tag: probe/answer}]}]}";

export async function reactorListens(site, bus) {
  const isAnswered = async () => {
    await site.fireEvent("probe/question", {});
    return bus.matching("probe/answer").length > 0;
  };
  await eventually(isAnswered, { what: "the reactor to listen", intervalMs: 1500, timeoutMs: 120_000 });
}
