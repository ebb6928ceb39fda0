/** `[::]`, as Salt writes it, in the form that `node:net` takes. */
export function bareHost(host: string): string {
  return host.replace(/^\[(.*)\]$/, "$1");
}

export function isWildcard(host: string): boolean {
  return ["0.0.0.0", "::", "*"].includes(bareHost(host));
}

export function hostAndPort(host: string, port: number): string {
  return host.includes(":") ? `[${bareHost(host)}]:${port}` : `${host}:${port}`;
}

/** The address at which this host reaches a port that it has bound to `host`. */
export function localAddressFor(host: string): string {
  if (!isWildcard(host)) return bareHost(host);
  return bareHost(host) === "::" ? "::1" : "127.0.0.1";
}

/** An IPv6 socket writes an IPv4 address as `::ffff:10.0.0.1`. */
export function unmapped(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/, "");
}
