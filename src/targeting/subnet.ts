import { isIP } from "node:net";
import type { Value } from "../python-compat/value.js";

interface SubnetTest {
  /** The grain that lists a minion's addresses of the target's family. */
  grain: "ipv4" | "ipv6";
  matches(addresses: Value): boolean;
}

/** Reads an address or a network as Python's `ipaddress` does; undefined if it is neither. */
export function parseSubnet(target: string): SubnetTest | undefined {
  const [address = "", mask, ...rest] = target.split("/");
  const family = isIP(address);
  if (family === 0 || rest.length > 0) return undefined;
  const grain = family === 4 ? "ipv4" : "ipv6";
  if (mask === undefined) {
    const text = family === 4 ? address : address.replace(/^[^%]*/, shortestIpv6);
    const matches = (addresses: Value) =>
      (Array.isArray(addresses) || typeof addresses === "string") && addresses.includes(text);
    return { grain, matches };
  }
  const width = family === 4 ? 32 : 128;
  const prefixLength = readPrefixLength(mask, width);
  if (prefixLength === undefined) return undefined;
  const toParts = family === 4 ? ipv4Parts : ipv6Parts;
  const network = toParts(address);
  const partBits = width / network.length;
  const hostBits = network.map((_, index) => Math.min(partBits, Math.max(0, (index + 1) * partBits - prefixLength)));
  const withoutHost = (part: number, index: number) => (part >> (hostBits[index] ?? 0)) << (hostBits[index] ?? 0);
  if (network.some((part, index) => withoutHost(part, index) !== part)) return undefined;
  // The costly check that the text is an address at all comes last, for the few that pass.
  const inside = (each: Value) =>
    typeof each === "string" &&
    toParts(each).every((part, index) => withoutHost(part, index) === network[index]) &&
    isIP(each) === family;
  return { grain, matches: (addresses) => (Array.isArray(addresses) ? addresses.some(inside) : inside(addresses)) };
}

/** From a prefix length, or for IPv4 also from a netmask (255.0.0.0) or a host mask (0.255.255.255). */
function readPrefixLength(mask: string, width: number): number | undefined {
  if (/^\d+$/.test(mask)) return Number(mask) <= width ? Number(mask) : undefined;
  if (width !== 32 || isIP(mask) !== 4) return undefined;
  const bits = ipv4Parts(mask)
    .map((part) => part.toString(2).padStart(8, "0"))
    .join("");
  return (/^(1*)0*$/.exec(bits) ?? /^(0*)1*$/.exec(bits))?.[1]?.length;
}

function shortestIpv6(address: string): string {
  return new URL(`http://[${address}]`).hostname.slice(1, -1);
}

function ipv4Parts(address: string): number[] {
  const parts = [0, 0, 0, 0];
  for (let at = 0, part = 0; at < address.length && part < 4; at++) {
    if (address[at] === ".") part++;
    else parts[part] = (parts[part] ?? 0) * 10 + address.charCodeAt(at) - 48;
  }
  return parts;
}

function ipv6Parts(address: string): number[] {
  const [unscoped = ""] = address.includes("%") ? address.split("%", 1) : [address];
  const groups = (unscoped.includes(".") && isIP(unscoped) === 6 ? shortestIpv6(unscoped) : unscoped).split(":", 9);
  const parts = [0, 0, 0, 0, 0, 0, 0, 0];
  // The groups after a "::" count from the end.
  const gap = groups.indexOf("");
  groups.forEach((group, index) => {
    if (group) parts[gap >= 0 && index > gap ? 8 - groups.length + index : index] = Number.parseInt(group, 16);
  });
  return parts;
}
