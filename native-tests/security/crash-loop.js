// Kills a master at seeded moments while returns arrive and new keys are accepted, and checks what each kill leaves.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { decode } from "@msgpack/msgpack";
import { createSite, sharedKeyPair } from "../support/index.js";
import { answersJobs, filesUnder } from "./helpers.js";

const WRITERS = 4;
const LONGEST_LIFE_MS = 600;

/** A number from 0 to 1 that depends only on the seed and the round. */
const chance = (seed, round) => createHash("sha256").update(`${seed}/${round}`).digest().readUInt32BE() / 2 ** 32;

function returnPath(site, jid, id) {
  const hash = createHash("sha256").update(jid).digest("hex");
  return site.path("cache/jobs", hash.slice(0, 2), hash.slice(2), id, "return.p");
}

/** Keeps returns, grains and new keys coming until `stop`, and notes those that the master acknowledged. */
async function startLoad(site, round) {
  const acknowledged = { returns: [], keys: [] };
  const minions = await site.startCrowd(WRITERS, { prefix: "writer", accept: false, subscribe: false });
  let stopped = false;
  const untilStopped = async (step) => {
    for (let n = 0; !stopped; n++) await step(n).catch((error) => stopped || Promise.reject(error));
  };
  const writing = minions.map((minion) =>
    untilStopped(async (n) => {
      const [jid, value] = [
        `2026${String(round * 1e6 + n).padStart(16, "0")}`,
        `${n}`.repeat(n % 7 === 0 ? 50_000 : 1),
      ];
      await minion.ask({ cmd: "_return", jid, fun: "test.echo", return: value });
      acknowledged.returns.push({ path: returnPath(site, jid, minion.id), value });
      if (n % 10 === 0) await minion.pillar();
    }),
  );
  const enrolling = untilStopped(async (n) => {
    const newcomer = await site.createSimulated(`new-${round}-${n}`, { accept: false });
    minions.push(newcomer);
    if (!stopped && (await newcomer.session.signIn()).state === "accepted") acknowledged.keys.push(newcomer.id);
    newcomer.stop();
  });
  const stop = async () => {
    stopped = true;
    for (const minion of minions) minion.stop();
    await Promise.all([...writing, enrolling]);
    return acknowledged;
  };
  return { stop };
}

function holds(check) {
  try {
    return check();
  } catch {
    return false;
  }
}

export async function killAgainAndAgain(t, { kills, seed }) {
  const site = await createSite(t, { auto_accept: true });
  const pem = (await sharedKeyPair()).publicKey.trim();
  await site.startBrine();
  const steady = await site.startSimulated("steady");
  const totals = { returns: 0, keys: 0 };
  const checked = new Set();
  const unchecked = (folder) => filesUnder(site.path(folder)).filter((path) => !checked.has(path));

  for (let round = 1; round <= kills; round++) {
    const load = await startLoad(site, round);
    await sleep(chance(seed, round) * LONGEST_LIFE_MS);
    await site.master.kill();
    const { returns, keys } = await load.stop();
    totals.returns += returns.length;
    totals.keys += keys.length;

    const [cached, keyFiles] = [unchecked("cache").filter((path) => path.endsWith(".p")), unchecked("pki/minions")];
    const faults = {
      lostReturns: returns.filter(({ path, value }) => !holds(() => decode(readFileSync(path)).return === value)),
      lostKeys: keys.filter((id) => !keyFiles.some((path) => basename(path) === id)),
      brokenFiles: [
        ...cached.filter((path) => !holds(() => decode(readFileSync(path)) !== undefined)),
        ...keyFiles.filter((path) => readFileSync(path, "utf8").trim() !== pem),
      ],
    };
    for (const path of [...cached, ...keyFiles]) if (/\/(jobs|pki)\//.test(path)) checked.add(path);
    t.strictSame(faults, { lostReturns: [], lostKeys: [], brokenFiles: [] }, `kill ${round}`);
    await site.startBrine();
    await answersJobs(site, steady);
  }
  t.ok(totals.returns > 0 && totals.keys > 0, `${totals.returns} returns and ${totals.keys} keys were acknowledged`);
  t.equal(steady.signIns, 1, "no kill cost a sign-in");
}
