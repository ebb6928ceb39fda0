// One process of lean minions. fleet.js starts it and calls these commands.
import { createPublicKey } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { MinionIdentity } from "../../dist/minion/sign-in.js";
import { minions, onError, onJob, onReturned, serve, timeEach } from "./generator-process.js";
import { privateKeyAt } from "./key-supply.js";
import { LeanMinion } from "./lean-minion.js";

const CONNECTS_AT_ONCE = 200;

serve({
  create({ first, count, primes, keyCount, pkiDirs, hosts, masterPem, options }) {
    const keys = Array.from({ length: keyCount }, (_, index) => new MinionIdentity(privateKeyAt(primes, index)));
    const fleet = { ...options, masterKey: createPublicKey(masterPem), onJob, onReturned, onError };
    for (let number = first; number < first + count; number++) {
      const own = keys[number % keyCount];
      const minion = new LeanMinion(number, own, hosts[number % hosts.length], fleet);
      for (const pkiDir of pkiDirs) writeFileSync(join(pkiDir, "minions", minion.id), own.publicPem);
      minions.push(minion);
    }
  },

  async signIn({ atOnce }) {
    if (atOnce) return timeEach((minion) => minion.signIn(), { atOnce });
    // Node connects only between two turns of its loop, so the first minions would time out before they had asked.
    const startedAt = performance.now();
    const signIns = [];
    for (const minion of minions) {
      if (signIns.push(minion.signIn().then(() => performance.now() - startedAt)) % CONNECTS_AT_ONCE === 0)
        await nextTurn();
    }
    return Promise.all(signIns);
  },

  subscribe: () =>
    timeEach(
      (minion) => {
        minion.openSession();
        return minion.subscribe();
      },
      { atOnce: CONNECTS_AT_ONCE },
    ),

  pillar: (options) => timeEach((minion) => minion.askForPillar(), options),

  signIns: () => minions.map((minion) => minion.signIns),
});
