import { readFileSync } from "node:fs";
import { eventually } from "../support/index.js";

export const auditPath = (site) => site.path("var/log/salt/audit");

/** The lines that have these fields. */
export function auditLines(site, fields = {}) {
  const lines = readFileSync(auditPath(site), "utf8").split("\n").filter(Boolean).map(JSON.parse);
  return lines.filter((line) => Object.entries(fields).every(([name, value]) => line[name] === value));
}

export function audited(site, fields) {
  return eventually(() => auditLines(site, fields).at(-1), { what: `an audit line with ${JSON.stringify(fields)}` });
}
