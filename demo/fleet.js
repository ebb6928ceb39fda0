// npm run demo:fleet [-- --open]: a master and simulated minions that run made-up highstates, and the page that shows them.
import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { createSite } from "../harness/site.js";
import { stateResults } from "../harness/state-results.js";
import { say, show } from "./steps.js";

const IDS = Object.entries({ cache: 2, db: 3, web: 7 }).flatMap(([role, count]) =>
  Array.from({ length: count }, (_, index) => `${role}${index + 1}`),
);
const ROUND_PAUSE_MS = 15_000;
/** So that a demo which is left open ends by itself. */
const ROUNDS = 240;

async function applyStates(call) {
  const { id } = call.minion;
  const isTest = call.kwargs.get("test") === true;
  const ms = 100 + Math.random() * (rounds === 0 ? 400 : 8000);
  await sleep(ms);
  const states = [{ id: "base-packages", fun: "pkg.installed", sls: "base", duration: ms }];
  if (id === "web2" || id === "web5") {
    const comment = "Source file salt://nginx/site.conf not found in saltenv 'base'";
    states.push({ id: "nginx-site", fun: "file.managed", sls: "nginx", result: false, comment });
    call.retcode = 2;
  }
  if (id === "db1") states.push({ id: "pg-hba", sls: "postgres", result: isTest ? null : true, changed: true });
  return stateResults(states);
}

let rounds = 0;
const site = await createSite(undefined);
try {
  say(
    `Start brine-master in ${site.dir}, and ${IDS.length} simulated minions. Apply a highstate, and stop one minion.`,
  );
  await site.startBrine();
  const grains = { saltversion: "3008.7", osfinger: "Debian-12" };
  const minions = await site.startCrowd(IDS.length, (number) => ({
    id: IDS[number - 1],
    grains,
    functions: { "state.apply": applyStates },
  }));
  await site.run("brine", ["*", "state.apply"]);
  await site.run("brine", ["db*", "state.apply", "test=True"]);
  await minions[1].stop();
  await show(site, "brine-fleet");

  console.log("\n$ brine-fleet serve");
  const [url] = await site.start("brine-fleet", ["serve"]).waitForOutput(/http:\S+(?=\n)/);
  // Where there is no xdg-open, the printed address has to do.
  if (process.argv.includes("--open"))
    spawn("xdg-open", [url], { stdio: "ignore", detached: true })
      .on("error", () => {})
      .unref();
  say(`Open ${url} in a browser. A highstate runs every ${ROUND_PAUSE_MS / 1000} s. Ctrl-C ends the demo.`);
  for (rounds = 1; rounds <= ROUNDS; rounds++) {
    await site.publish({ tgt: rounds % 2 ? "[cw]*" : "web*", fun: "state.apply" });
    await sleep(ROUND_PAUSE_MS);
  }
} finally {
  await site.close();
}
