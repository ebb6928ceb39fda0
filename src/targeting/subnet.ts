import { isIP } from "node:net";
import type { Value } from "../wire/value.js";

export interface SubnetTest {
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
  const hostBits = countHostBits(mask, family === 4 ? 32 : 128);
  const network = toNumber(address);
  if (hostBits === undefined || network % (1n << hostBits) !== 0n) return undefined;
  const prefix = network >> hostBits;
  const inside = (each: Value) =>
    typeof each === "string" && isIP(each) === family && toNumber(each) >> hostBits === prefix;
  return { grain, matches: (addresses) => (Array.isArray(addresses) ? addresses.some(inside) : inside(addresses)) };
}

/** From a prefix length, or for IPv4 also from a netmask (255.0.0.0) or a host mask (0.255.255.255). */
function countHostBits(mask: string, width: number): bigint | undefined {
  if (/^\d+$/.test(mask)) return Number(mask) <= width ? BigInt(width - Number(mask)) : undefined;
  if (width !== 32 || isIP(mask) !== 4) return undefined;
  const bits = toNumber(mask).toString(2).padStart(32, "0");
  const host = /^1*(0*)$/.exec(bits)?.[1] ?? /^0*(1*)$/.exec(bits)?.[1];
  return host === undefined ? undefined : BigInt(host.length);
}

function shortestIpv6(address: string): string {
  return new URL(`http://[${address}]`).hostname.slice(1, -1);
}

function toNumber(address: string): bigint {
  if (!address.includes(":")) return BigInt(address.split(".").reduce((sum, part) => sum * 256 + Number(part), 0));
  const unscoped = address.replace(/%.*/, "");
  const [head = [], tail = []] = (unscoped.includes(".") ? shortestIpv6(unscoped) : unscoped)
    .split("::")
    .map((half) => (half ? half.split(":") : []));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  return BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}
