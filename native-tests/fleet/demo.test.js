import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { eventually, PROJECT_DIR, Program } from "../support/index.js";

t.test("the demo prints the table and serves the page until it is interrupted", async (t) => {
  const dir = t.testdir();
  writeFileSync(join(dir, "xdg-open"), `#!/bin/sh\nprintf %s "$1" > ${dir}/opened\n`, { mode: 0o755 });
  const env = { PATH: `${dir}:${process.env.PATH}` };
  const demo = new Program(process.execPath, [join(PROJECT_DIR, "demo/fleet.js"), "--open"], { env }).guard();
  t.teardown(() => demo.kill());
  const [url] = await demo.waitForOutput(/http:\S+(?= in)/);
  t.match(demo.stdout, /^web2 +failed .* failed: nginx-site$/m);
  t.equal((await (await fetch(`${url}api/fleet`)).json()).minions.length, 12);
  t.equal(await eventually(() => readFileSync(join(dir, "opened"), "utf8") || undefined), url);
  await demo.stop({ signal: "SIGINT" });
  t.notOk(existsSync(/brine-master in (\S+),/.exec(demo.stdout)[1]), "the folder is gone");
});
