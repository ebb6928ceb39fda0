// A cluster on loopback, from the files in conf/cluster. Members have addresses of their own and the same ports, as on
// real hosts, and the balancer has 127.0.0.1.
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { eventually } from "./eventually.js";
import { newKeyPair } from "./key-pairs.js";
import { freePort } from "./ports.js";
import { runOrThrow } from "./processes.js";
import { startProxy } from "./proxy.js";
import { PROJECT_DIR } from "./salt-releases.js";
import { createSite } from "./site.js";

/** NATS would take the start of this password for a number, if it were not quoted. */
export const NATS_LOGIN = { user: "brine", password: "12e4-only-for-loopback" };
/** Debian keeps both programs here, which is not on every user's PATH. */
export const PATH_WITH_SBIN = `${process.env.PATH}:/usr/sbin`;

/** Set it to test with another release than the one on the PATH. */
export const NATS_SERVER = process.env.BRINE_TEST_NATS ?? "nats-server";

const shipped = (name) => readFileSync(join(PROJECT_DIR, "conf/cluster", name), "utf8");
const memberHost = (number) => `127.0.0.1${number}`;

class NatsServer {
  constructor(site, number, port, route) {
    Object.assign(this, { site, number, port, route, storeDir: site.path(`nats${number}/store`) });
  }

  async start() {
    const env = { PATH: PATH_WITH_SBIN };
    const args = ["-c", this.site.path(`nats/nats-${this.number}.conf`)];
    this.program = this.site.spawn(NATS_SERVER, args, { name: `nats${this.number}`, env });
    await this.program.waitForOutput(/Server is ready/);
  }
}

class Cluster {
  members = [];
  nats = [];

  constructor(t, front, masterKey, options) {
    Object.assign(this, { t, front, masterKey, options });
  }

  /** One server, or three. `extra` is added to each one's config, and `edit` may change what they have in common. */
  async startNats(count, extra = "", edit = (common) => common) {
    const { front } = this;
    const routes = [await freePort(), await freePort(), await freePort()].map((port) => `127.0.0.1:${port}`);
    const env = { PATH: PATH_WITH_SBIN, NATS_PASSWORD: NATS_LOGIN.password };
    const isOld = /v2\.9\./.test((await runOrThrow(NATS_SERVER, ["-v"], { env })).stdout);
    const common = edit(shipped("nats-common.conf").replace(/^ *sync_interval.*/m, isOld ? "" : "$&"));
    for (let number = 1; number <= count; number++) {
      const server = new NatsServer(front, number, await freePort(), routes[number - 1]);
      const own = shipped(`nats-${number}.conf`)
        .replace(/192\.0\.2\.1\d:4222/, `127.0.0.1:${server.port}`)
        .replace(/192\.0\.2\.1\d:6222/, server.route)
        .replace("include nats-common.conf", `include nats-common-${number}.conf`);
      front.write(`nats/nats-${number}.conf`, (count > 1 ? own : own.replace(/^cluster \{[\s\S]*/m, "")) + extra);
      front.write(`nats/nats-common-${number}.conf`, common.replace("/var/lib/nats", server.storeDir));
      this.nats.push(server);
    }
    const script = join(PROJECT_DIR, "conf/cluster/make-nats-secrets");
    await runOrThrow("sh", [script, ...(count > 1 ? routes : [])], { env, cwd: front.path("nats") });
    await Promise.all(this.nats.map((server) => server.start()));
  }

  /** A member's site, not yet started. With `cuttable`, `site.cutOff(true)` silently cuts its links to NATS. */
  async addMember({ cuttable = false, masterKey = this.masterKey, cluster, ...options } = {}) {
    const number = this.members.length + 1;
    const { front } = this;
    const site = await createSite(this.t, {}, { host: memberHost(number), ports: front.ports });
    const links = cuttable ? await Promise.all(this.nats.map(({ port }) => startProxy(site, port))) : this.nats;
    site.cutOff = (cut) => {
      for (const link of links) link.cut = cut;
    };
    site.name = `master${number}`;
    const nats = links.map(({ port }) => `nats://127.0.0.1:${port}`);
    const { brine, ...shared } = this.options;
    site.configure({
      file_roots: { base: [front.path("files")] },
      pillar_roots: { base: [front.path("pillar")] },
      ...shared,
      ...options,
      brine: { ...brine, cluster: { nats, member: site.name, ...NATS_LOGIN, ...brine?.cluster, ...cluster } },
    });
    mkdirSync(site.pkiDir, { mode: 0o700 });
    site.write("pki/master.pem", masterKey.privateKey, { mode: 0o600 });
    site.write("pki/master.pub", masterKey.publicKey);
    this.members.push(site);
    return site;
  }

  /** HAProxy on the ports of `front`, before the first three members. */
  async startBalancer() {
    const { front } = this;
    const config = shipped("haproxy.cfg")
      .replaceAll("bind :", "bind 127.0.0.1:")
      .replace(/192\.0\.2\.1(\d)/g, (_, number) => memberHost(number))
      .replace(
        /\b450[567]\b/g,
        (port) => ({ 4505: front.ports.publish, 4506: front.ports.request })[port] ?? front.ports.health,
      );
    const args = ["-db", "-f", front.write("haproxy.cfg", config)];
    this.balancer = front.spawn("haproxy", args, { env: { PATH: PATH_WITH_SBIN } });
    await front.clearRequest({ cmd: "ping" });
  }

  /** Waits until each of `members` sees them all ready, with `subscribers` between them, and holds no job. */
  async settled({ members = this.members, subscribers } = {}) {
    for (const site of members) {
      const isSettled = async () => {
        const { body } = await site.health("/readyz?verbose");
        return body.includes("in step; not holding") && body.includes(`${members.length - 1} other members ready`);
      };
      await site.master.until(isSettled, { what: `${site.name} to see the others` });
    }
    if (subscribers === undefined) return;
    const counted = async () => Promise.all(members.map((site) => site.metric("brine_subscribers")));
    // A 3007.17 minion may leave the socket that it has replaced open.
    await eventually(async () => (await counted()).reduce((sum, count) => sum + count) >= subscribers, {
      what: `${subscribers} subscribers`,
    });
  }

  async close() {
    await Promise.all([this.front, ...this.members].map((site) => site.close()));
  }
}

/** `options` go to every member. Minions that use the balancer, and the states, belong to the site `front`. */
export async function createCluster(t, options = {}) {
  return new Cluster(t, await createSite(t), await newKeyPair(), options);
}
