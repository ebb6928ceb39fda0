import { execFileSync } from "node:child_process";
import t from "tap";
import { manPage } from "../../scripts/package/man.js";
import { manifest } from "../../scripts/package/project.js";
import { without } from "../health/helpers.js";
import { brineProgram, run } from "../support/index.js";

t.test("each command's man page says all that its help does", { skip: without("groff") }, async (t) => {
  const squeezed = (text) => text.toLowerCase().replace(/\s+/g, " ");
  for (const name of Object.keys(manifest.bin)) {
    const [node, script] = brineProgram(name);
    const helps = [];
    const page = manPage(name, (words) => {
      helps.push(execFileSync(node, [script, ...words, "--help"], { encoding: "utf8" }));
      return helps.at(-1);
    });
    const { stdout, stderr } = await run("groff", ["-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n"], { input: page });
    t.equal(stderr, "");
    // A command that is listed has a subsection in place of its line.
    const lines = helps.flatMap((help) => help.replace(/^(Global Options|Commands):\n(.+\n)*/gm, "").split("\n"));
    const wanted = lines.map((line) => squeezed(line.replace(/^Usage:|:$/, "")).trim());
    t.strictSame(
      wanted.filter((line) => !squeezed(stdout).includes(line)),
      [],
      name,
    );
    if (name === "brine-master") t.match(stdout, /brine-master swap in .*--dry-run/s);
  }
});
