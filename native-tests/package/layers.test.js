// `npm run lint` holds src/ to these rules. A rule whose pattern matched nothing would pass for ever.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import rules from "../../.dependency-cruiser.js";
import { PROJECT_DIR, run, tempDir } from "../support/index.js";

/** Each file with the one that it imports. */
const IMPORTS = {
  "src/util/up.ts": "../jobs/leaf.js",
  "src/jobs/leaf.ts": undefined,
  "src/wire/a.ts": "./b.js",
  "src/wire/b.ts": "./a.js",
  "src/keys/uses-auth.ts": "../auth/leaf.js",
  "src/keys/leaf.ts": undefined,
  "src/auth/uses-keys.ts": "../keys/leaf.js",
  "src/auth/leaf.ts": undefined,
  "src/cli/uses-stray.ts": "../stray/leaf.js",
  "src/stray/leaf.ts": undefined,
  "bench/uses-tests.js": "../native-tests/helpers.js",
  "native-tests/helpers.js": undefined,
};

t.test("each rule of the layers can fail", async (t) => {
  const dir = tempDir(t);
  writeFileSync(join(dir, "tsconfig.json"), "{}");
  for (const [file, imported] of Object.entries(IMPORTS)) {
    mkdirSync(dirname(join(dir, file)), { recursive: true });
    writeFileSync(join(dir, file), imported ? `import "${imported}";\n` : "export {};\n");
  }
  const args = ["--config", join(PROJECT_DIR, ".dependency-cruiser.js"), "src", "bench"];
  const { code, stdout } = await run(join(PROJECT_DIR, "node_modules/.bin/depcruise"), args, { cwd: dir });
  t.not(code, 0);
  t.strictSame(new Set(stdout.match(/(?<=error )[\w-]+(?=:)/g)), new Set(rules.forbidden.map(({ name }) => name)));
});
