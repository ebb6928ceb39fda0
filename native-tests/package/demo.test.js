import { existsSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { isAlive, PROJECT_DIR, run } from "../support/index.js";

t.test("the demo pings three minions, heals a frozen publisher and leaves nothing behind", async (t) => {
  const { code, stdout, stderr } = await run(process.execPath, [join(PROJECT_DIR, "demo/demo.js")]);
  t.strictSame({ code, stderr }, { code: 0, stderr: "" });
  const [beforeFreeze, afterFreeze] = stdout.split("# Freeze");
  for (const part of [beforeFreeze, afterFreeze]) {
    t.strictSame(part.match(/^\w+(?=:\n {4}True$)/gm).sort(), ["db1", "web1", "web2"]);
  }
  t.strictSame(afterFreeze.match(/(?<=readyz: )\d+/g), ["200", "503", "200"]);
  t.match(afterFreeze, "the publish port has recovered");
  t.notOk(existsSync(/brine-master in (\S+)\./.exec(stdout)[1]), "the folder is gone");
  t.notOk(isAlive(Number(/pid (\d+)/.exec(afterFreeze)[1])), "and so is the frozen daemon");
});
