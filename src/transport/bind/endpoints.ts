import type { Config } from "../../config/config.js";
import { BrineError } from "../../util/errors.js";

export interface Endpoint {
  /** The option that sets the port: `publish_port`, `ret_port` or `brine.health.port`. */
  option: string;
  host: string;
  port: number;
  config: Config;
}

export function endpointsOf(config: Config): Record<"publish" | "request" | "health", Endpoint> {
  const { salt, brine } = config;
  return {
    publish: { option: "publish_port", host: salt.interface, port: salt.publish_port, config },
    request: { option: "ret_port", host: salt.interface, port: salt.ret_port, config },
    health: { option: "brine.health.port", host: brine.health.interface, port: brine.health.port, config },
  };
}

/** No bind reports these faults well: a port that is used twice, for one, looks like a rival's. */
export function requireUsablePort({ option, port, config }: Endpoint): void {
  const refuse = (fault: string) => new BrineError("PORT_INVALID", `${settingOf(config, option)} is ${port}, ${fault}`);
  if (!Number.isInteger(port) || port < 1 || port > 65_535) throw refuse("which is not a port number");
  const twin = Object.values(endpointsOf(config)).find((other) => other.option !== option && other.port === port);
  if (twin) throw refuse(`and so is ${settingOf(config, twin.option)}`);
}

/** An option with the place to change it: `ret_port (/etc/salt/master:12)`. */
export function settingOf(config: Config, option: string): string {
  return `${option} (${config.origin(option) ?? `not set in ${config.file}`})`;
}
