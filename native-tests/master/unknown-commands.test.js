import t from "tap";
import { createSite } from "../support/index.js";

t.test("a command that Brine does not know is logged and counted, with the minion's release", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  const minion = await site.startSimulated("web1", { grains: { saltversion: "3009.1rc2" } });
  const counted = (release) => site.metric("brine_unknown_commands_total", { release });
  const lines = () => master.log.filter(({ msg }) => msg.includes("does not know"));
  const lastLine = (cmd) => master.waitForLog((line) => line.cmd === cmd);

  for (let n = 0; n < 3; n++) t.strictSame(await minion.ask({ cmd: "_teleport" }), {});
  t.strictSame(await site.clearRequest({ cmd: "_auth2", id: "web1" }), {});
  await lastLine("_auth2");
  t.match(lines(), [
    { level: "warn", cmd: "_teleport", enc: "aes", id: "web1", release: "3009.1" },
    { cmd: "_auth2", enc: "clear", id: "web1", release: "3009.1" },
  ]);
  t.same([lines().length, await counted("3009.1")], [2, 4]);

  for (let n = 0; n < 50; n++) await site.clearRequest({ cmd: `junk${n}`, id: "../nobody" });
  await minion.session.pillar({ grains: { saltversion: "web1" } });
  await minion.ask({ cmd: "_levitate" });
  t.match(
    await lastLine("_levitate"),
    { release: "unknown" },
    "an unauthenticated peer does not use up the minions' lines",
  );
  t.same([lines().length, await counted("unknown")], [11, 51]);
  t.notMatch((await site.health("/metrics")).body, /web1|junk|teleport/);
});
