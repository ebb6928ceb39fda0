import { statSync } from "node:fs";
import t from "tap";
import { createSite, withoutSalt } from "../support/index.js";

/** Slips that make a parser quote the value that it stumbled on. */
const SLIPS = [
  "password: !hunter2",
  "a: &hunter2\nb: &hunter2",
  "password: !!int hunter2",
  "password: !!float hunter2",
  "password: !!bool hunter2",
  "password: {[hunter2]: 1}",
  "password: {{ 'a\\nhunter2' | load_json }}",
  "password: {{ ['hunter2'] | load_yaml }}",
];

for (const salt of [undefined, "3008"]) {
  t.test(
    `a slip in a pillar file logs its place and no value, ${salt ? "through Salt" : "natively"}`,
    { skip: salt && withoutSalt },
    async (t) => {
      const site = await createSite(t);
      site.write("pillar/top.sls", `base:\n${SLIPS.map((_, index) => `  m${index + 1}: [slip${index}]\n`).join("")}`);
      for (const [index, text] of SLIPS.entries())
        site.write(`pillar/slip${index}.sls`, `${salt ? "{# Jinja #}" : ""}${text}\n`);
      await site.startBrine({ salt });
      for (const minion of await site.startCrowd(SLIPS.length, { subscribe: false })) {
        t.notMatch((await minion.pillar()).get("_errors").join(), /hunter2/);
      }
      for (const index of SLIPS.keys()) await site.master.waitForOutput(new RegExp(`slip${index}`));
      t.notMatch(site.master.output, /hunter2/);
      t.match(site.master.output, /line 2, column \d/);
    },
  );
}

t.test("other users cannot enter the job cache, where Salt's runners write with the umask", async (t) => {
  const site = await createSite(t);
  site.write("cache/jobs/left-by-salt", "");
  const othersMay = () => statSync(site.path("cache/jobs")).mode & 0o007;
  const before = othersMay();
  await site.startBrine();
  t.equal(othersMay(), 0);
  site.configure({ publisher_acl: { nobody: ["test.ping"] } });
  await site.restartBrine();
  t.equal(othersMay(), before, "until some of them may publish");
});
