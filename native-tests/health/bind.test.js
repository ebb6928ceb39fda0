import { once } from "node:events";
import { connect } from "node:net";
import t from "tap";
import { containerOf, systemdUnitOf } from "../../dist/os/processes.js";
import { socketsOnPort } from "../../dist/os/socket-table.js";
import { createSite, eventually, freePort, isAlive } from "../support/index.js";
import {
  failedStart,
  listenOn,
  OWN_NETWORK,
  openConnection,
  without,
  withoutNamespaces,
  withoutOtherUser,
} from "./helpers.js";

t.jobs = 3;

const PORTS = { publish: "publish_port", request: "ret_port", health: "brine.health.port" };
const setPort = (name, port) => (name === "health" ? { brine: { health: { port } } } : { [PORTS[name]]: port });

t.test("another Brine master is named, on each port and on sock_dir, and is left alone", async (t) => {
  const first = await createSite(t);
  const master = await first.startBrine();
  const onPorts = Object.keys(PORTS).map(async (name) => {
    const failure = await failedStart(await createSite(t, setPort(name, first.ports[name])));
    t.match(failure, { code: "PORT_HELD_BY_MASTER", exitCode: 4 }, name);
    t.match(
      failure.msg,
      `:${first.ports[name]} (${PORTS[name]}): it is held by another Brine master (pid ${master.pid},`,
    );
  });
  const [twin] = await Promise.all([failedStart(first), ...onPorts]);
  t.match(twin, { code: "SOCK_DIR_IN_USE", exitCode: 4, remedy: `kill ${master.pid}` });
  t.match(twin.msg, `${first.sockDir} is in use by another Brine master (pid ${master.pid},`);
  t.match(twin.msg, `port ${first.ports.request} (ret_port)`);
  t.match((await first.run("brine-master", ["status", "--json"])).json, { ready: true, pid: master.pid });
});

for (const [name, option] of Object.entries(PORTS)) {
  t.test(`an unrelated program on ${option} is named by pid, command, user and start time`, async (t) => {
    const site = await createSite(t);
    await listenOn(site, site.ports[name]);
    const failure = await failedStart(site);
    t.match(failure, {
      code: "PORT_HELD_BY_PROGRAM",
      exitCode: 4,
      remedy: `change ${option} (${site.configDir}/master:`,
    });
    t.match(
      failure.msg,
      `127.0.0.1:${site.ports[name]} (${option}): it is held by another program (pid ${process.pid},`,
    );
    const [, command, started] = /"(.*)", user \S+, started ([^,)]+)/.exec(failure.msg);
    t.ok(command.startsWith(process.argv0), command);
    const startedAt = Date.parse(started);
    t.ok(Math.abs(startedAt - performance.timeOrigin) < 60_000, "the start time is this process's");
  });
}

t.test(
  "an outgoing connection that sits on the port is told apart from a listener",
  { skip: without("python3") },
  async (t) => {
    const site = await createSite(t);
    const peerPort = await freePort();
    await listenOn(site, peerPort, (socket) => site.onClose(() => socket.destroy()));
    // Node would set SO_REUSEADDR, which a connection that the kernel placed on the port does not have.
    const script = `import socket, time
link = socket.create_connection(("127.0.0.1", ${peerPort}), source_address=("127.0.0.1", ${site.ports.request}))
print("connected", flush=True)
time.sleep(600)`;
    const client = site.spawn("python3", ["-c", script]);
    await client.waitForOutput(/connected/);
    const failure = await failedStart(site);
    t.match(failure, { code: "PORT_HELD_BY_CONNECTION", remedy: "ip_local_reserved_ports" });
    t.match(failure.msg, `an outgoing connection to 127.0.0.1:${peerPort} sits on it (pid ${client.pid},`);
    t.ok(isAlive(client.pid));
  },
);

t.test("TIME_WAIT leftovers block no start and are never blamed", async (t) => {
  const site = await createSite(t);
  for (const port of Object.values(site.ports)) {
    const server = await listenOn(site, port, (socket) => socket.end());
    await once(connect(port, "127.0.0.1").resume(), "close");
    server.close();
    await eventually(async () => (await socketsOnPort(port)).some(({ state }) => state === "TIME_WAIT"));
  }
  const squatter = await listenOn(site, site.ports.request, (socket) => site.onClose(() => socket.destroy()));
  await openConnection(site, site.ports.request);
  t.match(await failedStart(site), { code: "PORT_HELD_BY_PROGRAM" });
  squatter.close();
  const master = await site.startBrine();
  t.notMatch(master.output, /waiting up to/);
});

t.test("an address that the host does not own is named with its file", { skip: withoutNamespaces }, async (t) => {
  const cases = {
    interface: { interface: "203.0.113.7" },
    "brine.health.interface": { brine: { health: { interface: "203.0.113.7" } } },
  };
  for (const [option, options] of Object.entries(cases)) {
    const site = await createSite(t, options);
    const failure = await failedStart(site, { wrapper: OWN_NETWORK });
    t.match(failure, { code: "ADDRESS_NOT_ON_HOST", exitCode: 1 });
    t.match(failure.msg, `203.0.113.7, from ${option} (${site.configDir}/master:`);
    t.match(failure.msg, "is not an address of this host, which has 127.0.0.1 (lo)");
    t.notMatch(failure.msg + failure.remedy, /another|in use|held/);
  }
});

t.test("a holder in another PID namespace is reported as unseen, and why", { skip: withoutNamespaces }, async (t) => {
  const site = await createSite(t);
  await listenOn(site, site.ports.request);
  const failure = await failedStart(site, { wrapper: ["unshare", "-pf", "--mount-proc", "--kill-child"] });
  t.match(failure, {
    code: "PORT_HOLDER_HIDDEN",
    msg: /cannot be seen: .* user root .* PID namespace/,
    remedy: "ss -tanp",
  });
});

t.test("a master that is not root", { skip: withoutOtherUser() || withoutNamespaces }, async (t) => {
  const site = await createSite(t, { user: "nobody" });
  await listenOn(site, site.ports.request);
  const dropped = await failedStart(site);
  t.match(dropped.msg, `another program (pid ${process.pid},`, "still names root's program if it started as root");

  site.configure({ pidfile: site.path("run/master.pid") });
  const wrapper = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"];
  const unseen = await failedStart(site, { wrapper });
  t.match(unseen, { code: "PORT_HOLDER_HIDDEN", msg: "user root, whose processes nobody may not inspect" });

  site.configure({ publish_port: 505 });
  const denied = await failedStart(site, { wrapper: OWN_NETWORK });
  t.match(denied, {
    code: "PORT_NOT_PERMITTED",
    msg: ":505 (publish_port): user nobody has no permission for ports below 1024",
  });
});

t.test("a bad port number is refused before anything is bound", async (t) => {
  const site = await createSite(t, { publish_port: 99_999 });
  t.match(await site.run("brine-master"), { code: 1, stderr: /master:\d+.*publish_port.*1 to 65535/ });
  site.configure({ publish_port: site.ports.request });
  t.match(await failedStart(site), { code: "PORT_INVALID", msg: /publish_port .* and so is ret_port/ });
});

t.test("a holder's unit or container is read from its cgroup", async (t) => {
  const id = "0123456789ab".padEnd(64, "c");
  t.equal(systemdUnitOf("0::/system.slice/nginx.service\n"), "nginx.service");
  t.equal(systemdUnitOf("0::/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service\n"), "sync.service");
  t.equal(systemdUnitOf("0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte.scope\n"), undefined);
  t.equal(containerOf(`0::/system.slice/docker-${id}.scope\n`), "0123456789ab");
  t.equal(containerOf(`4:memory:/kubepods/burstable/pod1/${id}\n`), "0123456789ab");
  t.equal(containerOf("0::/lxc.payload.web/system.slice/nginx.service\n"), "web");
  t.equal(containerOf("0::/system.slice/nginx.service\n"), undefined);
});
