import { existsSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { PROJECT_DIR, Program } from "../support/index.js";

t.test("the demo prints the table and serves the page until it is interrupted", async (t) => {
  const demo = new Program(process.execPath, [join(PROJECT_DIR, "demo/fleet.js")]).guard();
  t.teardown(() => demo.kill());
  const [url] = await demo.waitForOutput(/http:\S+(?= in)/);
  t.match(demo.stdout, /^web2 +failed .* failed: nginx-site$/m);
  t.equal((await (await fetch(`${url}api/fleet`)).json()).minions.length, 12);
  await demo.stop({ signal: "SIGINT" });
  t.notOk(existsSync(/brine-master in (\S+),/.exec(demo.stdout)[1]), "the folder is gone");
});
