import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { decode } from "@msgpack/msgpack";
import { connect } from "@nats-io/transport-node";
import { createCluster, NATS_LOGIN } from "../../harness/cluster.js";
import { without } from "../health/helpers.js";
import { eventually } from "../support/index.js";

export const withoutNats = without("nats-server");

/** Members on one NATS server, with no balancer to wait for. */
export async function smallCluster(t, count, { brine, member, ...options } = {}, natsConfig = "") {
  const quick = { publish: { hold_seconds: 3 }, keys: { rotation_gap_seconds: 0 }, cluster: { balancer_seconds: 0 } };
  const cluster = await createCluster(t, { ...options, brine: { ...quick, ...brine } });
  await cluster.startNats(1, natsConfig);
  for (let made = 0; made < count; made++) await cluster.addMember(member);
  return cluster;
}

export async function startAll(cluster, options, sites = cluster.members) {
  await Promise.all(sites.map((site) => site.startBrine(options)));
  await cluster.settled();
  return cluster.members;
}

/** A simulated minion on one member, accepted there and known to all. */
export async function enrol(site, id, options) {
  const minion = await site.createSimulated(id, { accept: false, ...options });
  await minion.session.signIn();
  await site.run("brine-key", ["-y", "-a", id]);
  await minion.start();
  return minion;
}

/** Resolves once the master has acknowledged it. */
export function sendReturn(minion, jid, value = true, timeoutMs = undefined) {
  return minion.ask({ cmd: "_return", jid, fun: "test.echo", return: value, retcode: 0, success: true }, timeoutMs);
}

/** The value in a member's job cache, if it has the return. */
export function storedReturn(site, jid, id) {
  const hash = createHash("sha256").update(jid).digest("hex");
  const path = site.path("cache/jobs", hash.slice(0, 2), hash.slice(2), id, "return.p");
  return existsSync(path) ? decode(readFileSync(path)).return : undefined;
}

export const hasKey = (site, id, folder = "minions") => existsSync(site.path("pki", folder, id));

export const clusterStatus = async (site) => (await site.run("brine-master", ["status", "--json"])).json.cluster;

export function notReady(site, reason) {
  return eventually(async () => {
    const { status, body } = await site.health("/readyz");
    return status === 503 && reason.test(body) && body;
  });
}

/** A client that may use NATS, and lacks the master key. */
export async function keylessClient(cluster) {
  const servers = `127.0.0.1:${cluster.nats[0].port}`;
  const nats = await connect({ servers, user: NATS_LOGIN.user, pass: NATS_LOGIN.password, reconnect: false });
  cluster.front.onClose(() => nats.close());
  return nats;
}
