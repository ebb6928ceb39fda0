import { isIP } from "node:net";
import { networkInterfaces } from "node:os";
import type { Config } from "../../config/config.js";
import { readOrEmpty } from "../../os/proc.js";
import { describeProcess, findSocketOwner, type ProcessInfo, userName } from "../../os/processes.js";
import { socketsOnPort, type TcpSocket } from "../../os/socket-table.js";
import { BrineError, errorCode, errorMessage } from "../../util/errors.js";
import { bareHost, hostAndPort, isWildcard } from "../../util/hosts.js";
import type { Endpoint } from "./endpoints.js";
import { endpointsOf, settingOf } from "./endpoints.js";
import { identifyHolder } from "./holder.js";
import type { Obstacle } from "./retry.js";

/** Node may say ENODEV, or one of the resolver's codes, where the kernel would say EADDRNOTAVAIL. */
const ADDRESS_ERRORS = new Set([
  "EADDRNOTAVAIL",
  "ENODEV",
  "EAFNOSUPPORT",
  "EINVAL",
  "ENOTFOUND",
  "EAI_AGAIN",
  "EAI_FAIL",
]);

/** Explains the error of a real bind. Returns what holds the port, which may yet leave; throws for any other cause. */
export async function diagnose(endpoint: Endpoint, cause: unknown): Promise<Obstacle> {
  const code = errorCode(cause) ?? "";
  if (code === "EADDRINUSE") return explainTakenPort(endpoint, cause);
  if (code === "EACCES" || code === "EPERM") throw noPermission(endpoint, cause);
  if (ADDRESS_ERRORS.has(code)) throw foreignAddress(endpoint, cause);
  throw new BrineError("BIND_FAILED", `${cannotBind(endpoint)}: ${errorMessage(cause)}`, { cause });
}

/** The sockets that stop a bind to this endpoint, listeners first. */
async function socketsInTheWay({ host, port }: Endpoint): Promise<TcpSocket[] | undefined> {
  const address = bareHost(host);
  const overlaps = (other: string) => isWildcard(other) || isWildcard(address) || !isIP(address) || other === address;
  const sockets = await socketsOnPort(port);
  // What a closed listener leaves behind, TIME_WAIT included, has no owner and blocks no bind with SO_REUSEADDR.
  const owned = sockets?.filter((socket) => socket.inode !== 0 && overlaps(socket.localAddress));
  return owned?.sort((a, b) => Number(b.state === "LISTEN") - Number(a.state === "LISTEN"));
}

/** Finds and remembers who holds the master's ports. Call it before root is given up, while they can be seen. */
export async function noteHolders(config: Config): Promise<{ endpoint: Endpoint; owner: ProcessInfo }[]> {
  const found = [];
  for (const endpoint of Object.values(endpointsOf(config))) {
    const socket = (await socketsInTheWay(endpoint))?.[0];
    const owner = socket && findSocketOwner(socket.inode);
    if (owner) found.push({ endpoint, owner });
  }
  return found;
}

async function explainTakenPort(endpoint: Endpoint, cause: unknown): Promise<Obstacle> {
  const sockets = await socketsInTheWay(endpoint);
  const socket = sockets?.[0];
  const hidden = (why: string) => {
    const message = `${cannotBind(endpoint)}: it is in use, and the holder cannot be seen: ${why}`;
    const remedy = `Run "ss -tanp sport = :${endpoint.port}" as root on the host to find it, or ${movePort(endpoint)}.`;
    return new BrineError("PORT_HOLDER_HIDDEN", message, { remedy, cause });
  };
  if (!sockets) return { kind: "hidden", error: hidden("the kernel's socket table in /proc/net cannot be read") };
  if (!socket) {
    const why =
      "no open socket is listed on it, so a program has bound it without listening, or has only just closed it";
    return { kind: "gone", error: hidden(why) };
  }
  const owner = findSocketOwner(socket.inode);
  if (socket.state !== "LISTEN") {
    const error = outgoingConnection(endpoint, socket, owner ? describeProcess(owner) : `user ${userName(socket.uid)}`);
    return { kind: "program", error };
  }
  if (!owner) return { kind: "hidden", error: hidden(whyUnseen(socket)) };
  const { kind, description, howToStop } = identifyHolder(owner, endpoint.config.salt.pidfile);
  const message = `${cannotBind(endpoint)}: it is held by ${description}`;
  const remedy = `${howToStop}, or ${movePort(endpoint)}.`;
  if (kind === "program") return { kind, error: new BrineError("PORT_HELD_BY_PROGRAM", message, { remedy, cause }) };
  if (kind === "orphan") return { kind, error: new BrineError("PORT_HELD_BY_ORPHAN", message, { remedy, cause }) };
  return { kind, error: new BrineError("PORT_HELD_BY_MASTER", message, { remedy, cause }) };
}

function whyUnseen(socket: TcpSocket): string {
  const ours = process.geteuid?.() ?? 0;
  const belongs = `the socket belongs to user ${userName(socket.uid)}`;
  if (ours !== 0 && ours !== socket.uid) return `${belongs}, whose processes ${userName(ours)} may not inspect`;
  return `${belongs} but to no process that may be inspected from here, so probably to another container or PID namespace`;
}

function outgoingConnection(endpoint: Endpoint, socket: TcpSocket, owner: string): BrineError {
  const peer = hostAndPort(socket.remoteAddress, socket.remotePort);
  const message = `${cannotBind(endpoint)}: nothing listens there, but an outgoing connection to ${peer} sits on it (${owner})`;
  return new BrineError("PORT_HELD_BY_CONNECTION", message, {
    remedy: `Close that connection, and add ${endpoint.port} to the sysctl net.ipv4.ip_local_reserved_ports so that the kernel hands it to no other.`,
  });
}

function foreignAddress(endpoint: Endpoint, cause: unknown): BrineError {
  const { config, host } = endpoint;
  const option = endpoint.option === "brine.health.port" ? "brine.health.interface" : "interface";
  const addresses = Object.entries(networkInterfaces()).flatMap(([name, entries = []]) =>
    entries.filter((entry) => !entry.scopeid).map((entry) => `${entry.address} (${name})`),
  );
  const setting = settingOf(config, option);
  if (option === "interface" && host.includes(":") && !config.salt.ipv6) {
    return new BrineError("IPV6_DISABLED", `${cannotBind(endpoint)}: ${setting} is an IPv6 address, and ipv6 is off`, {
      remedy: `Set "ipv6: True" in ${config.file}.`,
      cause,
    });
  }
  const fault = `${host}, from ${setting}, is not an address of this host, which has ${addresses.join(", ") || "none"}`;
  return new BrineError("ADDRESS_NOT_ON_HOST", `${cannotBind(endpoint)}: ${fault}`, {
    remedy: `Set ${option} to one of those, or to 0.0.0.0 for all. A cloud's public address is usually translated outside the host, and cannot be bound.`,
    cause,
  });
}

function noPermission(endpoint: Endpoint, cause: unknown): BrineError {
  const firstFree = Number(readOrEmpty("/proc/sys/net/ipv4/ip_unprivileged_port_start") || 1024);
  const denied = `${cannotBind(endpoint)}: user ${userName(process.geteuid?.() ?? 0)} has no permission`;
  if (endpoint.port >= firstFree) {
    return new BrineError("PORT_NOT_PERMITTED", `${denied}, although the port is not a privileged one`, { cause });
  }
  return new BrineError("PORT_NOT_PERMITTED", `${denied} for ports below ${firstFree}`, {
    remedy: `Use a port from ${firstFree} up, or start the master as its user with CAP_NET_BIND_SERVICE (in the unit: User= and AmbientCapabilities=).`,
    cause,
  });
}

function cannotBind({ host, port, option }: Endpoint): string {
  return `cannot listen on ${hostAndPort(host, port)} (${option})`;
}

function movePort({ config, option }: Endpoint): string {
  const onMinions = option === "ret_port" ? " and master_port on the minions" : "";
  return `change ${settingOf(config, option)}${onMinions}`;
}
