import { existsSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { without } from "../health/helpers.js";
import { isAlive, PROJECT_DIR, run } from "../support/index.js";

t.test(
  "the demo pings three minions, lets a cut one catch up, heals a frozen publisher and leaves nothing behind",
  async (t) => {
    const { code, stdout, stderr } = await run(process.execPath, [join(PROJECT_DIR, "demo/demo.js")]);
    t.strictSame({ code, stderr }, { code: 0, stderr: "" });
    const [beforeFreeze, afterFreeze] = stdout.split("# Freeze");
    for (const part of [beforeFreeze, afterFreeze]) {
      t.strictSame(part.match(/^\w+(?=:\n {4}True$)/gm).sort(), ["db1", "web1", "web2"]);
    }
    t.match(beforeFreeze, /web2 catches up\.\nweb2:\n {4}hello\n/);
    t.strictSame(afterFreeze.match(/(?<=readyz: )\d+/g), ["200", "503", "200"]);
    t.match(afterFreeze, "the publish port has recovered");
    t.notOk(existsSync(/brine-master in (\S+)\./.exec(stdout)[1]), "the folder is gone");
    t.notOk(isAlive(Number(/pid (\d+)/.exec(afterFreeze)[1])), "and so is the frozen daemon");
  },
);

const skip = without("nats-server") || without("haproxy");

t.test("the cluster demo gets every ping answered", { skip }, async (t) => {
  const { code, stdout, stderr } = await run(process.execPath, [join(PROJECT_DIR, "demo/cluster.js")]);
  t.strictSame({ code, stderr }, { code: 0, stderr: "" });
  t.equal(stdout.match(/^\w+:\n {4}True$/gm).length, 9);
  t.match(stdout, /master1: gone[\s\S]*master2: draining, 0 minions/);
});
