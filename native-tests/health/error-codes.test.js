import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { REMEDIES } from "../../dist/util/error-codes.js";
import { PROJECT_DIR } from "../support/index.js";

const read = (...path) => readFileSync(join(PROJECT_DIR, ...path), "utf8");
const codes = Object.keys(REMEDIES).sort();

t.test("docs/errors.md has one row with a remedy for each error code, and no other code", async (t) => {
  const rows = [...read("docs/errors.md").matchAll(/^\| `([A-Z\d_]+)` \| .+ \| .+ \|$/gm)];
  t.strictSame(rows.map(([, code]) => code).sort(), codes);
});

t.test("the source raises every code of the catalogue", async (t) => {
  const files = readdirSync(join(PROJECT_DIR, "src"), { recursive: true });
  const others = files.filter((file) => file.endsWith(".ts") && !file.endsWith("error-codes.ts"));
  const source = others.map((file) => read("src", file)).join("\n");
  t.strictSame(
    codes.filter((code) => !source.includes(`"${code}"`)),
    [],
  );
});
