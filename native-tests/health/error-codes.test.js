import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { PROJECT_DIR } from "../support/index.js";

const read = (...path) => readFileSync(join(PROJECT_DIR, ...path), "utf8");
const captured = (text, pattern) => [...text.matchAll(pattern)].map(([, name]) => name);

t.test("docs/errors.md has a remedy for each error code, and no other code", async (t) => {
  const files = readdirSync(join(PROJECT_DIR, "src"), { recursive: true }).filter((file) => file.endsWith(".ts"));
  const source = files.map((file) => read("src", file)).join("\n");
  const classes = ["BrineError", ...captured(source, /class (\w+) extends BrineError/g)];
  // The whole first argument, which may choose between codes.
  const firstArguments = captured(source, new RegExp(`new (?:${classes.join("|")})\\(([^,]+),`, "g"));
  const raised = new Set(captured(firstArguments.join(), /"([A-Z][A-Z\d_]+)"/g));
  const documented = captured(read("docs/errors.md"), /^\| `([A-Z\d_]+)` \| .+ \| .+ \|$/gm);

  t.same(
    [...raised].filter((code) => !documented.includes(code)),
    [],
    "codes that need a row",
  );
  t.same(
    documented.filter((code) => !raised.has(code)),
    [],
    "rows that have no code",
  );
  t.equal(new Set(documented).size, documented.length, "each once");
});
