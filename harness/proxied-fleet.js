import { readFileSync } from "node:fs";
import { join } from "node:path";
import { startProxy } from "./proxy.js";
import { RELEASES } from "./salt-releases.js";

/** The harness shortens these, and so would hide most of what a cut costs. */
export const SALTS_OWN_TIMERS = { recon_default: undefined, recon_max: undefined, recon_randomize: undefined };

/**
 * A real minion of each release, each with a proxy on its publish link, for a site whose master is running.
 * Jobs find the minion's id in `$MINION`. `start` may be called again after the minion has ended.
 */
export async function startProxiedFleet(site, { configById = {}, ...options } = {}) {
  const masterKey = readFileSync(join(site.pkiDir, "master.pub"));
  const startOne = async (release) => {
    const [id, link] = [`m${release}`, await startProxy(site, site.ports.publish)];
    // As in a fleet that has run before. Only a minion that knows its master's key signs in with a token.
    site.write(`minions/${id}/pki/minion_master.pub`, masterKey);
    const member = {
      id,
      link,
      async start(changes = {}) {
        const config = { ...options.config, ...configById[id], publish_port: link.port };
        member.minion = await site.startMinion(id, { ...options, release, config, env: { MINION: id }, ...changes });
      },
    };
    await member.start();
    return member;
  };
  return Promise.all(RELEASES.map(startOne));
}
